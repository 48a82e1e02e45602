//! The memory that a language model takes with its context full.

use super::angles::Angles;
use super::network::{Network, Pass};
use super::scheduler::{MAX_UNREAD_STEPS, PREFILL_CHUNK};
use super::session::LanguageSpec;
use crate::base::Result;
use crate::serve::{Needs, Target};

impl LanguageSpec {
    /// For one sequence. Other sequences and cached conversations take more only where there is more.
    pub fn needs(&self, target: &Target) -> Result<Needs> {
        let (config, context_length, runtime) = (&self.config, self.context_length, &target.runtime);
        let mut weights = target.weights(&self.tensors, self.quantize);
        weights.adapt(self.adapter.as_ref());
        let mut network = Network::declare(runtime, config, &mut weights, context_length, self.parallel)?;
        // Past a RoPE switch, the angles of long sequences follow those of short ones.
        network.angles = Angles::declare(runtime, config, 2 * context_length, context_length)?;
        let mut footprint = target.footprint();
        let prefill = Pass::prefill(PREFILL_CHUNK.min(context_length));
        for pass in [prefill, Pass::Body { rows: 1 }, Pass::Head { rows: 1, adjusted: false }] {
            footprint.add(&|program| network.record(pass, program))?;
        }
        // The programs have bound one page of each pool.
        let (mut bytes, mut is_bindable) = (footprint.bytes(), footprint.is_bindable());
        for group in network.pools.iter().map(|pool| pool.describe(target.max_tensor_bytes())) {
            let pages = group.pages_for(context_length);
            bytes += u64::from(pages - 1) * group.page_bytes;
            is_bindable &= pages <= group.max_pages;
        }
        bytes += network.largest_page_bytes() + MAX_UNREAD_STEPS as u64 * network.sampler.report.byte_length();
        let bytes = bytes.max(weights.peak_bytes());
        Ok(Needs { bytes, least_bytes: bytes, is_bindable })
    }
}
