//! RMS and layer normalisation.

use super::launch::{Launch, kernel};
use super::program::{Output, Program};
use super::view::View;
use crate::base::Result;

/// `normalised(x) * (gain + gain_base) + shift`, row by row.
#[derive(Clone, Default)]
pub struct Norm {
    /// Whether the mean is taken off first, as in layer normalisation.
    pub centred: bool,
    pub eps: f32,
    pub gain: Option<View>,
    pub gain_base: f32,
    pub shift: Option<View>,
}

impl Norm {
    pub fn rms(gain: View, eps: f32) -> Self {
        Self { gain: Some(gain), eps, ..Self::default() }
    }

    /// The gain, if this is a norm that a matmul can apply as it reads its input.
    pub(super) fn fusable_gain(&self) -> Option<&View> {
        self.gain.as_ref().filter(|_| !self.centred && self.shift.is_none() && self.gain_base == 0.0)
    }

    pub(super) fn check(&self, cols: u32) -> Result<()> {
        self.gain.iter().try_for_each(|gain| gain.expect("norm", "a weight", [1, cols]))?;
        self.shift.iter().try_for_each(|shift| shift.expect("norm", "a bias", [1, cols]))
    }
}

impl Program {
    pub fn norm(&mut self, x: &View, norm: &Norm, output: Output) -> Result<View> {
        norm.check(x.cols())?;
        let whole = x.cols().is_multiple_of(4);
        let launch = Launch::new(kernel!("norm"))
            .reducing(self.reducers(x.cols() / 8), self.capabilities)
            .constant("COLS", x.cols())
            .flag("CENTRED", norm.centred)
            .input("x", x, whole)
            .optional("GAIN", norm.gain.as_ref(), |launch, gain| launch.input("gain", gain, whole))
            .optional("SHIFT", norm.shift.as_ref(), |launch, shift| launch.input("shift", shift, whole))
            .param("rows", x.rows())
            .float("eps", norm.eps)
            .float("gain_base", norm.gain_base)
            .flat_grid(x.rows());
        self.push_with("norm", launch, output, x.shape())
    }
}
