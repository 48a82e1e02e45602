//! The host's side of `cursor.wgsl`.

use super::launch::Launch;
use super::view::{Memory, View};
use crate::base::Result;
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;

const HEADER_WORDS: u32 = 3;

/// Where a sequence stands, and the tokens to run next.
#[derive(Clone)]
pub struct Cursor(Tensor);

impl Cursor {
    pub fn new(runtime: &Runtime, most_tokens: u32) -> Result<Self> {
        runtime.zeros(&[HEADER_WORDS + most_tokens], DType::U32, "the cursor").map(Self)
    }

    pub fn tensor(&self) -> &Tensor {
        &self.0
    }

    /// Places `tokens` at `position`. `step` tokens of the reply have been sampled.
    pub fn write(&self, position: u32, tokens: &[u32], step: u32) -> Result<()> {
        let words = [&[position, tokens.len() as u32, step], tokens].concat();
        self.0.buffer()?.write(0, bytemuck::cast_slice(&words))
    }

    pub fn position(&self) -> Result<View> {
        View::of(&self.0)?.slice_cols(0, 1)
    }

    pub fn tokens(&self, count: u32) -> Result<View> {
        View::of(&self.0)?.slice_cols(HEADER_WORDS, count)
    }
}

impl Launch {
    pub(super) fn cursor(self, cursor: Option<&Cursor>) -> Self {
        self.optional("CURSOR", cursor, |launch, cursor| launch.bind("cursor", Memory::Tensor(cursor.0.clone())))
    }
}
