//! Convolution as a matmul: the patches of a block of pixels are gathered, then multiplied like any rows.

use std::ops::Range;

use super::elementwise::activate;
use super::interpreter::Interpreter;
use super::linear::Linear;
use super::picture::Picture;
use super::program::{Output, Program};
use super::view::View;
use super::{Activation, Op};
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
    pub fn side(&self) -> u32 {
        2 * self.radius + 1
    }

    /// The stride, the padding at the top and the left, and the doublings of the input.
    pub fn geometry(&self) -> [u32; 3] {
        match self.resample {
            Resample::Keep => [1, self.radius, 0],
            Resample::Halve => [2, 0, 0],
            Resample::Double => [1, self.radius, 1],
        }
    }

    /// The width and the height of the result.
    pub fn output_size(&self, x: &Picture) -> [u32; 2] {
        let [stride, _, doublings] = self.geometry();
        [x.width(), x.height()].map(|extent| (extent << doublings) / stride)
    }
}

/// Gathers what some pixels of a convolution's result see.
pub struct PatchesOp {
    pub x: Picture,
    pub window: Window,
    pub pixels: Range<u32>,
    pub result: View,
}

impl Program {
    /// `[pixels, side * side * channels]`: what some pixels of the output see, row by row, channels last.
    pub fn patches(&mut self, x: &Picture, window: &Window, pixels: Range<u32>) -> Result<View> {
        window.norm.iter().try_for_each(|norm| norm.expect_floats("convolution", "a norm", [3, x.channels()]))?;
        let result = self.scratch(pixels.len() as u32, (window.side() * window.side()).saturating_mul(x.channels()))?;
        self.push(Op::Patches(PatchesOp { x: x.clone(), window: window.clone(), pixels, result: result.clone() }));
        Ok(result)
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
        let found = [result.width(), result.height()];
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

impl PatchesOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        let Self { x, window, pixels, result } = self;
        let mut inputs = x.read(host);
        let norm = window.norm.as_ref().map(|norm| host.read(norm));
        for (channel, value) in inputs.iter_mut().flat_map(|pixel| pixel.iter_mut().enumerate()) {
            let normed =
                norm.as_ref().map_or(*value, |norm| (*value - norm[0][channel]) * norm[1][channel] + norm[2][channel]);
            *value = activate(window.activation, normed);
        }
        let ([stride, padding, doublings], [across, _]) = (window.geometry(), window.output_size(x));
        let zeros = vec![0.0; x.channels() as usize];
        // Where a tap of an output falls along one axis of the input, unless that is in the padding.
        let source = |output: u32, tap: u32, extent: u32| {
            (output * stride + tap).checked_sub(padding).map(|at| at >> doublings).filter(|&at| at < extent)
        };
        for (row, pixel) in pixels.clone().enumerate() {
            let tap = |tap: u32| {
                let down = source(pixel / across, tap / window.side(), x.height());
                let right = source(pixel % across, tap % window.side(), x.width());
                down.zip(right).map_or(&zeros, |(down, right)| &inputs[(down * x.width() + right) as usize])
            };
            let patch: Vec<f64> = (0..window.side() * window.side()).flat_map(tap).copied().collect();
            host.write_row(result, row, &patch);
        }
    }
}
