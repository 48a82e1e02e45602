//! Downloads, kept in the origin-private file system.
//!
//! An entry is a folder of pieces that never change, each named by its file's version, its place and its checksum.
//! So tabs cannot spoil each other's work, versions cannot mix, and a lost or damaged piece is fetched again.

pub mod catalog;
mod disk;
mod entry;
mod folder;
mod layout;
mod lock;
mod recorder;
mod writes;

pub(super) use entry::{CacheEntry, Trust};
pub(super) use layout::{CachedPiece, FileId};
pub(super) use recorder::Recorder;
pub(super) use writes::settle;
