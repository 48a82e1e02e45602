//! Brings a reference image to a size that the model takes, as diffusers does.

use crate::base::Result;
use crate::base::pause::Pause;
use crate::ensure;
use crate::media::{Bitmap, Resampler, Size};

const MIN_SIDE: u32 = 64;
const MAX_ASPECT: u32 = 8;
const MAX_AREA: f64 = 1024.0 * 1024.0;

pub struct Reference {
    pub size: Size,
    pixels: Vec<[u8; 3]>,
}

impl Reference {
    /// Reduces `bitmap` to the most area, then crops it around its centre to multiples of `multiple`.
    pub async fn prepare(Bitmap { size: full, rgba }: Bitmap, multiple: u32) -> Result<Self> {
        let (short, long) = (full.width.min(full.height), full.width.max(full.height));
        ensure!(short >= MIN_SIDE, InvalidArgument, "expected sides of at least {MIN_SIDE} pixels, found {full}");
        ensure!(
            long.div_ceil(short) <= MAX_ASPECT,
            InvalidArgument,
            "expected an aspect ratio of at most {MAX_ASPECT} to 1, found {full}"
        );
        let (area, bytes) = (f64::from(short) * f64::from(long), rgba.length());
        ensure!(4.0 * area == f64::from(bytes), InvalidArgument, "expected {full} RGBA pixels, found {bytes} bytes");

        let scale = (MAX_AREA / area).sqrt().min(1.0);
        let reduced = full.map(|side| (f64::from(side) * scale) as u32);
        let size = reduced.map(|side| side - side % multiple);
        let (left, top) = ((reduced.width - size.width) / 2, (reduced.height - size.height) / 2);
        let (across, down) = (Resampler::new(full.width, reduced.width), Resampler::new(full.height, reduced.height));

        let mut pause = Pause::start();
        let mut narrow = Vec::with_capacity((size.width * full.height) as usize);
        for y in 0..full.height {
            let row = rgba.subarray(4 * y * full.width, 4 * (y + 1) * full.width).to_vec();
            let row: Vec<_> = row.as_chunks().0.iter().map(over_white).collect();
            narrow.extend((left..left + size.width).map(|x| across.pixel(x, |first| row[first..].iter())));
            pause.if_due().await;
        }
        let (width, mut pixels) = (size.width as usize, Vec::with_capacity(size.area() as usize));
        for y in top..top + size.height {
            pixels.extend((0..width).map(|x| down.pixel(y, |first| narrow[first * width + x..].iter().step_by(width))));
            pause.if_due().await;
        }
        Ok(Self { size, pixels })
    }

    /// `[pixels, 3]`, from -1 to 1.
    pub fn colours(&self) -> Vec<f32> {
        self.pixels.as_flattened().iter().map(|&byte| f32::from(byte) / 127.5 - 1.0).collect()
    }
}

fn over_white(&[red, green, blue, alpha]: &[u8; 4]) -> [u8; 3] {
    if alpha == u8::MAX {
        return [red, green, blue];
    }
    [red, green, blue].map(|colour| 255 - ((u32::from(255 - colour) * u32::from(alpha) + 127) / 255) as u8)
}
