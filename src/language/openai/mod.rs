//! OpenAI's requests and responses: prompts, tools, grammars, and the text of a reply.

pub mod chat;
pub mod choice;
mod grammar;
pub mod guide;
mod logprobs;
mod messages;
pub mod past_reasoning;
pub mod prompt;
pub mod reasoning;
pub mod request;
pub mod response;
pub mod responses;
mod schema;
mod stop;
pub mod tools;
mod truncation;
pub mod writer;
