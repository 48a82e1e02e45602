//! The sampler, which is one workgroup.

use super::Lowered;
use crate::backend::webgpu::launch::{Launch, kernel};
use crate::ops::{Adjustments, SampleOp};

impl Lowered {
    pub(super) fn sample(&mut self, SampleOp { logits, sampler, cursor }: &SampleOp) {
        let launch = self
            .reducing(Launch::new(kernel!("sample")), u32::MAX)
            .constant("VOCAB", logits.cols())
            .view("logits", logits)
            .tensor("settings", &sampler.settings)
            .tensor("report", &sampler.report)
            .optional("ADJUSTED", sampler.adjustments.as_ref(), |launch, Adjustments { bias, history }| {
                launch.tensor("bias", bias).tensor("history", history)
            })
            .cursor(Some(cursor))
            .grid([1, 1, 1]);
        self.push(launch);
    }
}
