//! Resampling of RGB bytes, with Pillow's fixed-point rounding.

use std::f64::consts::PI;

use super::bitmap::{Bitmap, Size};
use crate::base::Result;
use crate::base::pause::Pause;
use crate::ensure;

const FRACTION_BITS: u32 = 22;
/// Of the picture between the two passes, which has the new width and the old height.
const MAX_NARROW_PIXELS: u64 = 1 << 26;
/// Only a picture that keeps its shape gets so wide that this matters, and it is then low.
const ALWAYS_ALLOWED_SIDE: u64 = 1 << 14;

pub const WHITE: u8 = 255;
pub const BLACK: u8 = 0;

#[derive(Clone, Copy)]
pub enum Filter {
    Bicubic,
    Lanczos,
}

/// An opaque picture in wasm memory.
pub struct Rgb {
    pub size: Size,
    pub pixels: Vec<[u8; 3]>,
}

impl Bitmap {
    /// Lays the picture on a grey `background`, stretches it to `size`, and keeps the `window` around its centre.
    pub async fn resized(&self, background: u8, size: Size, window: Size) -> Result<Rgb> {
        self.filtered(Filter::Lanczos, background, size, window).await
    }

    /// The same with any filter.
    pub async fn filtered(&self, filter: Filter, background: u8, size: Size, window: Size) -> Result<Rgb> {
        let (full, bytes) = (self.size, self.rgba.length());
        let is_whole = bytes > 0 && 4.0 * f64::from(full.width) * f64::from(full.height) == f64::from(bytes);
        ensure!(is_whole, InvalidArgument, "expected {full} RGBA pixels, found {bytes} bytes");
        let lay = |&[red, green, blue, alpha]: &[u8; 4]| {
            if alpha == u8::MAX {
                return [red, green, blue];
            }
            let behind = u32::from(background) * u32::from(255 - alpha) + 127;
            [red, green, blue].map(|colour| ((u32::from(colour) * u32::from(alpha) + behind) / 255) as u8)
        };
        let row = |y: u32| {
            let bytes = self.rgba.subarray(4 * y * full.width, 4 * (y + 1) * full.width).to_vec();
            bytes.as_chunks().0.iter().map(lay).collect()
        };
        resample(filter, full, &row, size, window).await
    }
}

impl Rgb {
    pub async fn resized(self, size: Size) -> Result<Self> {
        if size == self.size {
            return Ok(self);
        }
        self.resampled(size).await
    }

    pub async fn resampled(&self, size: Size) -> Result<Self> {
        let width = self.size.width as usize;
        resample(Filter::Lanczos, self.size, &|y| self.pixels[y as usize * width..][..width].to_vec(), size, size).await
    }

    /// `[pixels, 3]`, from -1 to 1.
    pub fn colours(&self) -> Vec<f32> {
        self.pixels.as_flattened().iter().map(|&byte| f32::from(byte) / 127.5 - 1.0).collect()
    }
}

async fn resample(
    filter: Filter,
    full: Size,
    row: &dyn Fn(u32) -> Vec<[u8; 3]>,
    size: Size,
    window: Size,
) -> Result<Rgb> {
    let most = (MAX_NARROW_PIXELS / u64::from(window.width)).max(ALWAYS_ALLOWED_SIDE);
    let is_bounded = u64::from(full.width.max(full.height)) <= most;
    ensure!(is_bounded, InvalidArgument, "expected sides of at most {most} pixels, found {full}");
    let (left, top) = ((size.width - window.width) / 2, (size.height - window.height) / 2);
    let (across, down) =
        (Resampler::new(filter, full.width, size.width), Resampler::new(filter, full.height, size.height));

    let mut pause = Pause::start();
    let mut narrow = Vec::with_capacity((window.width * full.height) as usize);
    for y in 0..full.height {
        let row = row(y);
        narrow.extend((left..left + window.width).map(|x| across.pixel(x, |first| row[first..].iter())));
        pause.if_due().await;
    }
    let (width, mut pixels) = (window.width as usize, Vec::with_capacity(window.area() as usize));
    for y in top..top + window.height {
        pixels.extend((0..width).map(|x| down.pixel(y, |first| narrow[first * width + x..].iter().step_by(width))));
        pause.if_due().await;
    }
    Ok(Rgb { size: window, pixels })
}

/// For each output along one axis, its first input and the weights from there on.
struct Resampler(Vec<(usize, Vec<i32>)>);

impl Resampler {
    fn new(filter: Filter, inputs: u32, outputs: u32) -> Self {
        let step = f64::from(inputs) / f64::from(outputs);
        // A reduction widens the filter, so that it takes in every input.
        let scale = step.max(1.0);
        let taps = |output: u32| {
            let centre = (f64::from(output) + 0.5) * step;
            let [first, end] =
                [-1.0, 1.0].map(|side| ((centre + side * filter.reach() * scale + 0.5) as u32).min(inputs));
            let weights: Vec<_> =
                (first..end).map(|at| filter.weight((f64::from(at) + 0.5 - centre) / scale)).collect();
            let unit = f64::from(1 << FRACTION_BITS) / weights.iter().sum::<f64>();
            (first as usize, weights.iter().map(|weight| (weight * unit).round() as i32).collect())
        };
        Self((0..outputs).map(taps).collect())
    }

    /// One pixel of the result. `line` gives the inputs from an index on.
    fn pixel<'a, I: Iterator<Item = &'a [u8; 3]>>(&self, output: u32, line: impl FnOnce(usize) -> I) -> [u8; 3] {
        let (first, weights) = &self.0[output as usize];
        let [mut red, mut green, mut blue] = [1 << (FRACTION_BITS - 1); 3];
        for (weight, pixel) in weights.iter().zip(line(*first)) {
            red += weight * i32::from(pixel[0]);
            green += weight * i32::from(pixel[1]);
            blue += weight * i32::from(pixel[2]);
        }
        [red, green, blue].map(|sum: i32| (sum >> FRACTION_BITS).clamp(0, 255) as u8)
    }
}

impl Filter {
    fn reach(self) -> f64 {
        match self {
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, offset: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match (self, offset.abs()) {
            (_, x) if x >= self.reach() => 0.0,
            (Self::Lanczos, x) => sinc(x) * sinc(x / self.reach()),
            (Self::Bicubic, x @ ..1.0) => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
        }
    }
}
