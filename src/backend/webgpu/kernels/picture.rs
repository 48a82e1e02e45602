//! Images and feature maps, in bands that each fit a binding.

use super::launch::{Launch, kernel};
use super::program::Program;
use super::view::View;
use crate::base::Result;
use crate::ensure;
use crate::tensor::DType;

/// `[height * width, channels]`, cut between rows of pixels.
#[derive(Clone)]
pub struct Picture {
    pub(super) width: u32,
    pub(super) height: u32,
    pub(super) channels: u32,
    bands: Vec<View>,
}

impl Picture {
    /// `bands` are `[rows * width, channels]` each, from the top.
    pub fn new(width: u32, bands: Vec<View>) -> Result<Self> {
        let channels = bands.first().map_or(0, View::cols);
        ensure!(width > 0 && channels > 0, ShapeMismatch, "expected a picture with pixels, found none");
        for band in &bands {
            band.expect("picture", "a band", [band.rows().next_multiple_of(width), channels])?;
        }
        Ok(Self { width, height: bands.iter().map(|band| band.rows() / width).sum(), channels, bands })
    }

    pub fn channels(&self) -> u32 {
        self.channels
    }

    pub fn pixels(&self) -> u32 {
        self.width * self.height
    }

    /// Each band with the index of its first pixel.
    pub fn bands(&self) -> impl Iterator<Item = (u32, &View)> {
        self.bands.iter().scan(0, |next, band| Some((std::mem::replace(next, *next + band.rows()), band)))
    }
}

impl Program {
    /// A picture in scratch memory, with undefined contents.
    pub fn picture(&mut self, width: u32, height: u32, channels: u32) -> Result<Picture> {
        let rows = self.blocks(height, u64::from(width) * u64::from(channels), 0);
        let bands = rows.iter().map(|rows| self.scratch(rows.len() as u32 * width, channels));
        Picture::new(width, bands.collect::<Result<_>>()?)
    }

    /// Turns three channels from -1 to 1 into opaque RGBA bytes in `rgba [1, pixels]`, which is u32.
    pub fn to_rgba(&mut self, x: &Picture, rgba: &View) -> Result<()> {
        rgba.expect("rgba", "a result", [1, x.pixels()])?;
        for (first, band) in x.bands() {
            band.expect("rgba", "colours", [band.rows(), 3])?;
            let launch = Launch::new(kernel!("rgba"))
                .input("x", band, false)
                .view("rgba", &rgba.slice_cols(first, band.rows())?, &[DType::U32])
                .param("pixels", band.rows());
            self.push(launch.threads(band.rows()))?;
        }
        Ok(())
    }
}
