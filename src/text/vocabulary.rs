//! The bytes of every token, so that turning ids into text needs no call of the engine.

use crate::base::Result;
use crate::error;

pub struct Vocabulary {
    /// Whether the first token of a text carries a space that is not part of the text.
    pub pads_start: bool,
    /// The ids that the model expects before an input, and after it.
    pub before: Vec<u32>,
    pub after: Vec<u32>,
    /// In order of id: the id, and twice the end of the token's bytes, plus one if it is special.
    tokens: Vec<[u32; 2]>,
    bytes: Vec<u8>,
}

/// Takes `count` words off the start of `bytes`.
pub(super) fn take_words(bytes: &mut &[u8], count: usize) -> Option<Vec<u32>> {
    bytes.split_off(..count.checked_mul(4)?).map(bytemuck::pod_collect_to_vec)
}

impl Vocabulary {
    /// Reads the output of the engine's command `vocabulary`.
    pub fn read(mut table: &[u8]) -> Result<Self> {
        let mut read = || {
            let [pads_start, before, after, tokens] = take_words(&mut table, 4)?.try_into().ok()?;
            let mut take = |count: u32| take_words(&mut table, count as usize);
            let (before, after, tokens) = (take(before)?, take(after)?, take(tokens.checked_mul(2)?)?);
            let tokens = tokens.as_chunks().0.to_vec();
            Some(Self { pads_start: pads_start != 0, before, after, tokens, bytes: table.to_vec() })
        };
        read().ok_or_else(|| error!(Internal, "the text engine's vocabulary is cut short"))
    }

    fn place(&self, id: u32) -> Option<usize> {
        self.tokens.binary_search_by_key(&id, |[id, _]| *id).ok()
    }

    fn bytes_at(&self, place: usize) -> &[u8] {
        let end_of = |place: usize| self.tokens[place][1] as usize / 2;
        self.bytes.get(place.checked_sub(1).map_or(0, end_of)..end_of(place)).unwrap_or_default()
    }

    pub fn bytes(&self, id: u32) -> &[u8] {
        self.place(id).map_or(&[], |place| self.bytes_at(place))
    }

    pub fn is_special(&self, id: u32) -> bool {
        self.place(id).is_some_and(|place| self.tokens[place][1] % 2 == 1)
    }

    /// The bytes of the longest token.
    pub fn longest(&self) -> usize {
        (0..self.tokens.len()).map(|place| self.bytes_at(place).len()).max().unwrap_or(0)
    }
}
