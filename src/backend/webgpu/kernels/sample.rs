//! The host's side of `sample.wgsl`.

use bytemuck::{Pod, Zeroable};

use super::cursor::Cursor;
use super::launch::{Launch, kernel};
use super::program::Program;
use super::view::{Memory, View};
use crate::base::Result;
use crate::ensure;
use crate::runtime::Tensor;

/// The chosen token and 20 alternatives, each a u32 and its log probability.
pub const REPORT_BYTES: u64 = 21 * 8;
/// Tokens are compared as f32, which holds them exactly below this.
const MAX_TOKENS: u32 = (1 << 24) - 1;

/// The fields of `Settings` before its mask.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SamplerSettings {
    pub temperature: f32,
    pub top_k: u32,
    pub top_p: f32,
    pub reach: f32,
    pub seed: [u32; 2],
    pub reports: u32,
    pub repetition_penalty: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub masked: u32,
}

/// What only requests with a bias, a penalty or a mask read. Each has a word for every token.
#[derive(Clone)]
pub struct Adjustments {
    pub bias: Tensor,
    pub history: Tensor,
}

#[derive(Clone, Copy)]
pub struct Sampler<'a> {
    /// [`SamplerSettings`], then a bit for every token.
    pub settings: &'a Tensor,
    pub adjustments: Option<&'a Adjustments>,
    /// [`REPORT_BYTES`] long. It holds an id past the vocabulary if no token could be chosen.
    pub report: &'a Tensor,
}

impl Program {
    /// Chooses a token from `logits [1, vocab]`, and moves the cursor on to it.
    pub fn sample(&mut self, logits: &View, sampler: Sampler, cursor: &Cursor) -> Result<()> {
        logits.expect("sample", "logits", [1, logits.cols().min(MAX_TOKENS)])?;
        ensure!(logits.offset == 0, ShapeMismatch, "sample: the logits do not start their memory");
        let tensor = |tensor: &Tensor| Memory::Tensor(tensor.clone());
        let launch = (Launch::new(kernel!("sample")).reducing(self.reducers(u32::MAX), self.capabilities))
            .constant("VOCAB", logits.cols())
            .floats("logits", logits)
            .bind("settings", tensor(sampler.settings))
            .bind("report", tensor(sampler.report))
            .optional("ADJUSTED", sampler.adjustments, |launch, Adjustments { bias, history }| {
                launch.bind("bias", tensor(bias)).bind("history", tensor(history))
            })
            .cursor(Some(cursor))
            .grid([1, 1, 1]);
        self.push(launch)
    }
}
