//! The ops on pictures, which take a launch for each band.

use super::Lowered;
use crate::backend::webgpu::launch::{Launch, kernel};
use crate::base::Result;
use crate::ops::{GroupNormOp, PatchesOp, RgbaOp, View};

/// The pixels that one thread of a group norm sums. Short sums keep their precision in f32.
const SLAB: u32 = 256;

impl Lowered {
    /// Each band gives the taps that lie in it, to the rows of output pixels that have such taps.
    pub(super) fn patches(&mut self, PatchesOp { x, window, pixels, result }: &PatchesOp) -> Result<()> {
        let ([width, _], [stride, padding, doublings]) = (window.output_size(x), window.geometry());
        let (taps, whole) = (window.side() * window.side(), x.channels().is_multiple_of(4));
        let launch = Launch::new(kernel!("patches"))
            .constant("SIDE", window.side())
            .flag("WHOLE", whole)
            .activation(window.activation)
            .optional("NORM", window.norm.as_ref(), |launch, norm| launch.input("norm", norm, whole))
            .param("channels", x.channels())
            .param("width", x.width())
            .param("height", x.height())
            .param("output_width", width)
            .param("stride", stride)
            .param("padding", padding)
            .param("doublings", doublings);
        // The row of `x` under one tap of output row `y`. Padding counts as the row beside it.
        let row_read = |y: u32, tap: u32| ((y * stride + tap).saturating_sub(padding) >> doublings).min(x.height() - 1);

        for (first, band) in x.bands() {
            let (top, bottom) = (first / x.width(), (first + band.rows()) / x.width());
            let mut readers = (pixels.start / width..pixels.end.div_ceil(width))
                .filter(|&y| row_read(y, 0) < bottom && row_read(y, window.side() - 1) >= top);
            let Some(upper) = readers.next() else { continue };
            let lower = readers.next_back().unwrap_or(upper);
            let (start, end) = (pixels.start.max(upper * width), pixels.end.min((lower + 1) * width));
            let launch = (launch.clone().input("x", band, whole))
                .output("result", &result.slice_rows(start - pixels.start, end - start)?)
                .param("first", start)
                .param("pixels", end - start)
                .param("top", top)
                .param("bottom", bottom);
            self.push(launch.threads((end - start) * taps * x.channels().div_ceil(4)));
        }
        Ok(())
    }

    /// The moments of each slab of pixels, then one launch that joins them.
    pub(super) fn group_norm(&mut self, GroupNormOp { x, norm, result }: &GroupNormOp) -> Result<()> {
        let (channels, groups) = (x.channels(), norm.groups);
        let slabs_of = |band: &View| band.rows().div_ceil(SLAB);
        let moments = self.temporary([x.bands().map(|(_, band)| slabs_of(band)).sum(), 2 * channels + 1])?;
        let mut done = 0;
        for (_, band) in x.bands() {
            let launch = Launch::new(kernel!("group_moments"))
                .constant("SLAB", SLAB)
                .view("x", band)
                .output("result", &moments.slice_rows(done, slabs_of(band))?)
                .param("pixels", band.rows())
                .param("channels", channels);
            self.push(launch.threads(slabs_of(band) * channels));
            done += slabs_of(band);
        }
        let launch = self
            .reducing(Launch::new(kernel!("group_norm")), u32::MAX)
            .view("moments", &moments)
            .view("gain", &norm.gain)
            .view("shift", &norm.shift)
            .param("slabs", moments.rows())
            .param("channels", channels)
            .param("members", channels / groups)
            .float("count", x.pixels() as f32 * (channels / groups) as f32)
            .float("eps", norm.eps)
            .grid([groups, 1, 1]);
        self.push(launch.result(result));
        Ok(())
    }

    pub(super) fn rgba(&mut self, RgbaOp { x, rgba }: &RgbaOp) -> Result<()> {
        for (first, band) in x.bands() {
            let launch = Launch::new(kernel!("rgba"))
                .input("x", band, false)
                .view("rgba", &rgba.slice_cols(first, band.rows())?)
                .param("pixels", band.rows());
            self.push(launch.threads(band.rows()));
        }
        Ok(())
    }
}
