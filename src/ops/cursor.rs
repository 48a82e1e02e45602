//! Where a sequence stands. It lives on the device, so that one plan serves every position.

use super::interpreter::Interpreter;
use super::view::View;
use crate::base::Result;
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;

/// The position of the first token, the number of tokens, and how many tokens of the reply have been sampled.
const HEADER_WORDS: u32 = 3;

/// A header of three words, then the tokens to run next. A program's rows past those tokens are padding.
#[derive(Clone)]
pub struct Cursor(Tensor);

impl Cursor {
    /// A cursor with no memory yet.
    pub fn declare(runtime: &Runtime, max_tokens: u32) -> Result<Self> {
        runtime.deferred(&[HEADER_WORDS + max_tokens], DType::U32).map(Self)
    }

    pub fn tensor(&self) -> &Tensor {
        &self.0
    }

    /// The contents that place `tokens` at `position`, when `step` tokens of the reply have been sampled.
    pub fn words(position: u32, tokens: &[u32], step: u32) -> Vec<u32> {
        [&[position, tokens.len() as u32, step], tokens].concat()
    }

    pub fn position(&self) -> Result<View> {
        View::of(&self.0)?.slice_cols(0, 1)
    }

    pub fn tokens(&self, count: u32) -> Result<View> {
        View::of(&self.0)?.slice_cols(HEADER_WORDS, count)
    }

    /// The position, the count and the step, as a reference finds them.
    pub(super) fn header(&self, host: &Interpreter) -> [usize; 3] {
        let words = host.load(&self.0, HEADER_WORDS as usize);
        [0, 1, 2].map(|index| words[index] as usize)
    }
}
