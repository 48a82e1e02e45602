//! The pictures that a model has seen lately, with what its tower made of them.
//!
//! Each has token ids of its own, past any vocabulary, which no other picture ever gets. So the scheduler knows nothing
//! of pictures, and still two prompts share a prefix only as far as their pictures are the same. The rows stay on the
//! host, where they outlive a device.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use js_sys::Uint8Array;

use crate::base::Result;
use crate::base::js_host::{describe, sha256};
use crate::error;
use crate::media::{Bitmap, Size};

pub const FIRST_PICTURE_ID: u32 = 1 << 30;
/// Of the rows of the pictures that no request holds.
const KEPT_BYTES: usize = 64 << 20;

pub struct SeenPicture {
    identity: (Size, Vec<u8>),
    pub ids: Range<u32>,
    /// Of its tokens, in a model that gives them rows and columns for positions.
    grid: Option<Size>,
    width: usize,
    /// A row for each id, as far as the tower has come.
    values: RefCell<Vec<f32>>,
}

impl SeenPicture {
    pub(super) fn rows(&self) -> u32 {
        (self.values.borrow().len() / self.width) as u32
    }

    pub(super) fn is_whole(&self) -> bool {
        self.rows() as usize == self.ids.len()
    }

    pub(super) fn extend(&self, bytes: &Uint8Array) {
        let mut values = self.values.borrow_mut();
        let start = values.len();
        values.resize(start + bytes.length() as usize / 4, 0.0);
        bytes.copy_to(bytemuck::cast_slice_mut(&mut values[start..]));
    }

    /// The position at which each of a prompt's `tokens` is rotated, and then that of the first token of its reply.
    /// All the tokens of a grid have one, and the text after it goes on past its last row or column. It is empty if
    /// each token's is its index.
    pub fn rotary_positions(pictures: &[Rc<Self>], tokens: &[u32]) -> Vec<u32> {
        let mut grids = pictures.iter().filter_map(|picture| Some((picture.ids.end - 1, picture.grid?))).peekable();
        let mut positions = Vec::from_iter(grids.peek().map(|_| 0));
        for &token in tokens {
            let Some(&position) = positions.last() else { break };
            let step = grids.next_if(|&(last, _)| last == token).map(|(_, grid)| grid.width.max(grid.height));
            positions.push(position + step.unwrap_or((token < FIRST_PICTURE_ID).into()));
        }
        positions
    }
}

pub struct Gallery {
    width: usize,
    next_id: Cell<u32>,
    /// The least recently used first.
    pictures: RefCell<Vec<Rc<SeenPicture>>>,
}

impl Gallery {
    pub fn new(width: u32) -> Self {
        Self { width: width as usize, next_id: Cell::new(FIRST_PICTURE_ID), pictures: RefCell::default() }
    }

    /// The entry of these pixels, which is made if there is none. It stays for as long as it is held.
    pub(super) async fn find(&self, bitmap: &Bitmap, tokens: u32, grid: Option<Size>) -> Result<Rc<SeenPicture>> {
        let hash = sha256(&bitmap.rgba).await;
        self.entry((bitmap.size, hash.map_err(|cause| error!(Internal, "a hash: {}", describe(&cause)))?), tokens, grid)
    }

    fn entry(&self, identity: (Size, Vec<u8>), tokens: u32, grid: Option<Size>) -> Result<Rc<SeenPicture>> {
        let mut pictures = self.pictures.borrow_mut();
        let picture = match pictures.iter().position(|known| known.identity == identity) {
            Some(index) => pictures.remove(index),
            None => {
                let end = self.next_id.get().checked_add(tokens);
                let end =
                    end.ok_or_else(|| error!(OutOfMemory, "the model has no ids left for pictures. Load it again"))?;
                let ids = self.next_id.replace(end)..end;
                Rc::new(SeenPicture { identity, ids, grid, width: self.width, values: RefCell::default() })
            }
        };
        pictures.push(picture.clone());
        let idle_bytes = |picture: &Rc<SeenPicture>| match Rc::strong_count(picture) {
            1 => 4 * self.width * picture.ids.len(),
            _ => 0,
        };
        let mut kept: usize = pictures.iter().map(idle_bytes).sum();
        pictures.retain(|picture| {
            let freed = if kept > KEPT_BYTES { idle_bytes(picture) } else { 0 };
            kept -= freed;
            freed == 0
        });
        Ok(picture)
    }

    /// Adds a token's row to `rows`, which is zeros for one of text. Gives its row and its column, if it is in a grid.
    pub fn add_row(&self, token: u32, rows: &mut Vec<f32>) -> Result<Option<[u32; 2]>> {
        if token < FIRST_PICTURE_ID {
            rows.resize(rows.len() + self.width, 0.0);
            return Ok(None);
        }
        let pictures = self.pictures.borrow();
        let picture = pictures.iter().rfind(|picture| picture.ids.contains(&token) && picture.is_whole());
        let picture = picture.ok_or_else(|| error!(Internal, "a prompt has a picture that was not encoded"))?;
        let index = token - picture.ids.start;
        rows.extend_from_slice(&picture.values.borrow()[index as usize * self.width..][..self.width]);
        Ok(picture.grid.map(|grid| [index / grid.width, index % grid.width]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_pictures_leave_oldest_first_and_no_id_comes_back() {
        let gallery = Gallery::new(1024);
        // Each is a quarter of what is kept.
        let entry = |hash: u8| gallery.entry((Size { width: 1, height: 1 }, vec![hash]), 4096, None).unwrap();
        let held = entry(0);
        let ids: Vec<_> = (1..=6).map(|hash| entry(hash).ids.clone()).collect();
        assert!(Rc::ptr_eq(&held, &entry(0)));
        assert_eq!(entry(3).ids, ids[2]);
        assert_eq!(entry(1).ids.start, ids[5].end);
    }
}
