//! Text embeddings: from a request to batches on the GPU and back to a response.

mod load;
mod model;
pub mod network;
mod pooling;
mod recipe;
mod request;
mod session;

pub use model::EmbeddingModel;
