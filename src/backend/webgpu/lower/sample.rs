//! The sampler, which is a workgroup for each row. Biases and penalties are a wide launch before it.

use super::Lowered;
use crate::backend::webgpu::launch::{Launch, kernel};
use crate::base::Result;
use crate::ops::{Adjustments, SampleOp};

impl Lowered {
    pub(super) fn sample(&mut self, SampleOp { logits, sampler, rows }: &SampleOp) -> Result<()> {
        let mut operands = (Launch::default().row_table(rows))
            .constant("VOCAB", logits.cols())
            .param("rows", rows.count())
            .bind("logits", logits.memory().clone())
            .tensor("all_settings", &sampler.settings)
            .flag("ADJUSTED", sampler.adjustments.is_some());
        if let Some(Adjustments { bias, history, masks }) = &sampler.adjustments {
            let scores = self.temporary([logits.rows(), logits.stride()])?;
            operands = operands.bind("scores", scores.memory().clone());
            let adjust = operands.clone().running(kernel!("adjust")).tensor("bias", bias).tensor("history", history);
            self.push(adjust.threads(logits.stride() / 4));
            operands = operands.tensor("masks", masks);
        }
        let launch = self.reducing(operands.running(kernel!("sample")), u32::MAX);
        self.push(launch.tensor("report", &sampler.report).grid([rows.count(), 1, 1]));
        Ok(())
    }
}
