//! Convolution as a matmul: the patches of a block of pixels are gathered, then multiplied like any rows.

use std::ops::Range;

use super::elementwise::Activation;
use super::launch::{Launch, kernel};
use super::linear::Linear;
use super::picture::Picture;
use super::program::{Output, Program};
use super::view::View;
use crate::base::Result;
use crate::ensure;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Resample {
    /// Zeros pad every side.
    #[default]
    Keep,
    /// A stride of 2. Zeros pad the right and the bottom.
    Halve,
    /// As `Keep`, after each pixel is repeated across and down.
    Double,
}

/// How a convolution reads its input.
#[derive(Clone, Default)]
pub struct Window {
    /// The pixels on each side of the centre: 1 for 3 x 3.
    pub radius: u32,
    pub resample: Resample,
    /// What [`Program::group_norm`] gives. It comes first, then the activation, then the padding.
    pub norm: Option<View>,
    pub activation: Activation,
}

impl Window {
    fn side(&self) -> u32 {
        2 * self.radius + 1
    }

    /// The stride, the padding at the top and the left, and the doublings of the input.
    fn geometry(&self) -> [u32; 3] {
        match self.resample {
            Resample::Keep => [1, self.radius, 0],
            Resample::Halve => [2, 0, 0],
            Resample::Double => [1, self.radius, 1],
        }
    }

    fn output_size(&self, x: &Picture) -> [u32; 2] {
        let [stride, _, doublings] = self.geometry();
        [x.width, x.height].map(|extent| (extent << doublings) / stride)
    }

    /// The first and the last row of `x` that output row `y` reads. Padding counts as the row beside it.
    fn rows_read(&self, x: &Picture, y: u32) -> [u32; 2] {
        let [stride, padding, doublings] = self.geometry();
        [0, self.side() - 1].map(|tap| ((y * stride + tap).saturating_sub(padding) >> doublings).min(x.height - 1))
    }
}

impl Program {
    /// `[pixels, side * side * channels]`: what some pixels of the output see, row by row, channels last.
    pub fn patches(&mut self, x: &Picture, window: &Window, pixels: Range<u32>) -> Result<View> {
        window.norm.iter().try_for_each(|norm| norm.expect("convolution", "a norm", [3, x.channels]))?;
        let ([width, _], [stride, padding, doublings]) = (window.output_size(x), window.geometry());
        let (taps, whole) = (window.side() * window.side(), x.channels.is_multiple_of(4));
        let patches = self.scratch(pixels.len() as u32, taps.saturating_mul(x.channels))?;
        let launch = Launch::new(kernel!("patches"))
            .constant("SIDE", window.side())
            .flag("WHOLE", whole)
            .activation(window.activation)
            .optional("NORM", window.norm.as_ref(), |launch, norm| launch.input("norm", norm, whole))
            .param("channels", x.channels)
            .param("width", x.width)
            .param("height", x.height)
            .param("output_width", width)
            .param("stride", stride)
            .param("padding", padding)
            .param("doublings", doublings);

        // Each band gives the taps that lie in it.
        for (first, band) in x.bands() {
            let (top, bottom) = (first / x.width, (first + band.rows()) / x.width);
            let mut readers = (pixels.start / width..pixels.end.div_ceil(width)).filter(|&y| {
                let [first, last] = window.rows_read(x, y);
                first < bottom && last >= top
            });
            let Some(upper) = readers.next() else { continue };
            let lower = readers.next_back().unwrap_or(upper);
            let (start, end) = (pixels.start.max(upper * width), pixels.end.min((lower + 1) * width));
            let launch = (launch.clone().input("x", band, whole))
                .floats("result", &patches.slice_rows(start - pixels.start, end - start)?)
                .param("first", start)
                .param("pixels", end - start)
                .param("top", top)
                .param("bottom", bottom);
            self.push(launch.threads((end - start) * taps * x.channels.div_ceil(4)))?;
        }
        Ok(patches)
    }

    /// A new picture, or `onto` with the result added. A row of the weight is `[side, side, channels]`.
    pub fn convolve(
        &mut self,
        x: &Picture,
        window: &Window,
        linear: &Linear,
        onto: Option<Picture>,
    ) -> Result<Picture> {
        let ([width, height], outputs, cols) = (window.output_size(x), linear.weight.outputs(), linear.weight.cols);
        let adds = onto.is_some();
        let result = onto.map_or_else(|| self.picture(width, height, outputs), Ok)?;
        let found = [result.width, result.height];
        ensure!(found == [width, height], ShapeMismatch, "convolution: expected {width} x {height}, found {found:?}");
        for (first, band) in result.bands() {
            for block in self.blocks(band.rows(), cols.into(), u64::from(cols) * u64::from(outputs)) {
                let patches = self.patches(x, window, first + block.start..first + block.end)?;
                let rows = band.slice_rows(block.start, patches.rows())?;
                self.linear(&patches, linear, if adds { Output::Onto(&rows) } else { Output::Into(&rows) })?;
            }
        }
        Ok(result)
    }
}
