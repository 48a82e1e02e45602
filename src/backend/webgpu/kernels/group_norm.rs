//! The statistics of a group norm. The convolution that follows applies them as it reads its input.

use super::launch::{Launch, kernel};
use super::picture::Picture;
use super::program::{Output, Program};
use super::view::View;
use crate::base::Result;
use crate::ensure;

/// The pixels that one thread sums. Short sums keep their precision in f32.
const SLAB: u32 = 256;

#[derive(Clone)]
pub struct GroupNorm {
    pub groups: u32,
    pub eps: f32,
    /// `[1, channels]`, like `shift`.
    pub gain: View,
    pub shift: View,
}

impl Program {
    /// `[3, channels]`: the norm of `x` is `(x - row 0) * row 1 + row 2`.
    pub fn group_norm(&mut self, x: &Picture, norm: &GroupNorm) -> Result<View> {
        let (channels, groups) = (x.channels, norm.groups);
        ensure!(channels.is_multiple_of(groups), ShapeMismatch, "group norm: {groups} groups of {channels} channels");
        norm.gain.expect("group norm", "a weight", [1, channels])?;
        norm.shift.expect("group norm", "a bias", [1, channels])?;

        let slabs_of = |band: &View| band.rows().div_ceil(SLAB);
        let moments = self.scratch(x.bands().map(|(_, band)| slabs_of(band)).sum(), 2 * channels + 1)?;
        let mut done = 0;
        for (_, band) in x.bands() {
            let launch = Launch::new(kernel!("group_moments"))
                .constant("SLAB", SLAB)
                .floats("x", band)
                .floats("result", &moments.slice_rows(done, slabs_of(band))?)
                .param("pixels", band.rows())
                .param("channels", channels);
            self.push(launch.threads(slabs_of(band) * channels))?;
            done += slabs_of(band);
        }
        let launch = Launch::new(kernel!("group_norm"))
            .reducing(self.reducers(u32::MAX), self.capabilities)
            .floats("moments", &moments)
            .floats("gain", &norm.gain)
            .floats("shift", &norm.shift)
            .param("slabs", moments.rows())
            .param("channels", channels)
            .param("members", channels / groups)
            .float("count", x.pixels() as f32 * (channels / groups) as f32)
            .float("eps", norm.eps)
            .grid([groups, 1, 1]);
        self.push_with("group norm", launch, Output::New, [3, channels])
    }
}
