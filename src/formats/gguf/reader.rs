//! Little-endian values from the part of a header that has arrived.

use super::header::MAX_HEADER_BYTES;
use crate::base::Error;
use crate::error;

/// Why reading cannot go on.
pub enum Stop {
    /// The header has at least this many bytes, which is within the file and the limit.
    Needs(u64),
    Invalid(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

impl Stop {
    pub fn context(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Invalid(error) => Self::Invalid(error.context(place)),
            needs => needs,
        }
    }
}

pub struct HeaderReader<'a> {
    bytes: &'a [u8],
    position: usize,
    file_size: u64,
}

impl<'a> HeaderReader<'a> {
    /// `bytes` start a file of `file_size` bytes.
    pub fn new(bytes: &'a [u8], file_size: u64) -> Self {
        Self { bytes, position: 0, file_size }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// What has been read since `position`.
    pub fn since(&self, position: usize) -> &'a [u8] {
        &self.bytes[position..self.position]
    }

    pub fn take(&mut self, length: u64) -> Result<&'a [u8], Stop> {
        let (end, size) = (length.saturating_add(self.position as u64), self.file_size);
        if end > MAX_HEADER_BYTES {
            let message = format!("expected a header of at most {MAX_HEADER_BYTES} bytes, found at least {end}");
            return Err(error!(InvalidModel, "{message}").into());
        }
        if end > size {
            return Err(error!(InvalidModel, "the file is cut off: expected at least {end} bytes, found {size}").into());
        }
        let taken = self.bytes.get(self.position..end as usize).ok_or(Stop::Needs(end))?;
        self.position = end as usize;
        Ok(taken)
    }

    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Stop> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N as u64)?);
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Stop> {
        self.fixed().map(u32::from_le_bytes)
    }

    /// A number of `things`, which is at most `most`.
    pub fn count(&mut self, things: &str, most: u64) -> Result<u64, Stop> {
        match u64::from_le_bytes(self.fixed()?) {
            count if count <= most => Ok(count),
            count => Err(error!(InvalidModel, "expected at most {most} {things}, found {count}").into()),
        }
    }

    pub fn string(&mut self, most: u64) -> Result<&'a [u8], Stop> {
        let length = self.count("bytes in a string", most)?;
        self.take(length)
    }
}
