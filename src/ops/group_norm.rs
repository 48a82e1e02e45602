//! The statistics of a group norm. The convolution that follows applies them as it reads its input.

use super::Op;
use super::interpreter::Interpreter;
use super::picture::Picture;
use super::program::{Destination, Output, Program};
use super::view::View;
use crate::base::Result;
use crate::ensure;

#[derive(Clone)]
pub struct GroupNorm {
    pub groups: u32,
    pub eps: f32,
    /// `[1, channels]`, like `shift`.
    pub gain: View,
    pub shift: View,
}

pub struct GroupNormOp {
    pub x: Picture,
    pub norm: GroupNorm,
    pub result: Destination,
}

impl Program {
    /// `[3, channels]`: the norm of `x` is `(x - row 0) * row 1 + row 2`.
    pub fn group_norm(&mut self, x: &Picture, norm: &GroupNorm) -> Result<View> {
        let (channels, groups) = (x.channels(), norm.groups);
        ensure!(channels.is_multiple_of(groups), ShapeMismatch, "group norm: {groups} groups of {channels} channels");
        x.bands().try_for_each(|(_, band)| band.expect_f32("group norm", "a band", band.shape()))?;
        norm.gain.expect_f32("group norm", "a weight", [1, channels])?;
        norm.shift.expect_f32("group norm", "a bias", [1, channels])?;
        self.push_to("group norm", Output::New, [3, channels], |result| {
            Op::GroupNorm(GroupNormOp { x: x.clone(), norm: norm.clone(), result })
        })
    }
}

impl GroupNormOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        let (pixels, members) = (self.x.read(host), (self.x.channels() / self.norm.groups) as usize);
        let (mut means, mut scales) = (Vec::new(), Vec::new());
        for (group, gains) in host.read_row(&self.norm.gain, 0).chunks(members).enumerate() {
            let values: Vec<f64> =
                pixels.iter().flat_map(|pixel| &pixel[group * members..][..members]).copied().collect();
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64;
            means.extend(vec![mean; members]);
            scales.extend(gains.iter().map(|gain| gain / (variance + f64::from(self.norm.eps)).sqrt()));
        }
        host.deliver(&self.result, vec![means, scales, host.read_row(&self.norm.shift, 0)]);
    }
}
