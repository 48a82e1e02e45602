//! Reads a mask of tokens: one bit each, from the low bit of the first word. Missing words forbid.

/// A token's word in a mask, and its bit there.
pub fn place(token: u32) -> (usize, u32) {
    (token as usize / 32, 1 << (token % 32))
}

pub fn allows(mask: &[u32], token: u32) -> bool {
    let (word, bit) = place(token);
    mask.get(word).is_some_and(|word| word & bit != 0)
}

/// In rising order.
pub fn allowed_tokens(mask: &[u32]) -> impl Iterator<Item = u32> {
    let words = mask.iter().zip(0..).filter(|(word, _)| **word != 0);
    words.flat_map(|(word, index)| (0..32).filter(move |bit| (word >> bit) & 1 == 1).map(move |bit| 32 * index + bit))
}
