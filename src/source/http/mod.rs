//! Files on a server: requests for ranges, retries, and what is taken from the cache instead.

pub mod download;
pub mod remote;
mod response;
pub mod status;
