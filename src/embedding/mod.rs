//! Text embeddings: from a request to batches on the GPU and back to a response.

mod engine;
mod load;
mod model;
pub mod network;
mod pooling;
mod recipe;
mod request;
mod session;

pub use load::{EmbeddingOptions, inspect_embedding_model, load_embedding_model};
pub use model::EmbeddingModel;
