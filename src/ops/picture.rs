//! Images and feature maps, in bands that each fit a binding.

use super::Op;
use super::interpreter::{HostMatrix, Interpreter};
use super::program::Program;
use super::view::View;
use crate::base::Result;
use crate::ensure;
use crate::tensor::DType;

/// `[height * width, channels]`, cut between rows of pixels.
#[derive(Clone)]
pub struct Picture {
    width: u32,
    height: u32,
    channels: u32,
    bands: Vec<View>,
}

impl Picture {
    /// `bands` are `[rows * width, channels]` each, from the top.
    pub fn new(width: u32, bands: Vec<View>) -> Result<Self> {
        let channels = bands.first().map_or(0, View::cols);
        ensure!(width > 0 && channels > 0, ShapeMismatch, "expected a picture with pixels, found none");
        for band in &bands {
            band.expect_floats("picture", "a band", [band.rows().next_multiple_of(width), channels])?;
        }
        Ok(Self { width, height: bands.iter().map(|band| band.rows() / width).sum(), channels, bands })
    }

    pub fn width(&self) -> u32 {
        self.width
    }

    pub fn height(&self) -> u32 {
        self.height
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

    /// Every pixel, as a reference finds it.
    pub(super) fn read(&self, host: &Interpreter) -> HostMatrix {
        self.bands.iter().flat_map(|band| host.read(band)).collect()
    }
}

pub struct RgbaOp {
    pub x: Picture,
    pub rgba: View,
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
        rgba.expect("rgba", "a result", [1, x.pixels()], &[DType::U32])?;
        ensure!(x.channels == 3, ShapeMismatch, "rgba: expected 3 channels, found {}", x.channels);
        self.push(Op::Rgba(RgbaOp { x: x.clone(), rgba: rgba.clone() }));
        Ok(())
    }
}

impl RgbaOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        let byte = |colour: f64| ((colour / 2.0 + 0.5).clamp(0.0, 1.0) * 255.0).round_ties_even() as u8;
        let word = |rgb: &Vec<f64>| f64::from(u32::from_le_bytes([byte(rgb[0]), byte(rgb[1]), byte(rgb[2]), 255]));
        host.write_row(&self.rgba, 0, &self.x.read(host).iter().map(word).collect::<Vec<_>>());
    }
}
