//! Lanczos resampling of RGB bytes along one axis, with Pillow's fixed-point rounding.

use std::f64::consts::PI;

const LOBES: f64 = 3.0;
const FRACTION_BITS: u32 = 22;

/// For each output, its first input and the weights from there on.
pub struct Resampler(Vec<(usize, Vec<i32>)>);

impl Resampler {
    /// Reduces `inputs` to `outputs`, or copies them if they are as many.
    pub fn new(inputs: u32, outputs: u32) -> Self {
        let scale = f64::from(inputs) / f64::from(outputs);
        let taps = |output: u32| {
            let centre = (f64::from(output) + 0.5) * scale;
            let [first, end] = [-LOBES, LOBES].map(|lobes| ((centre + lobes * scale + 0.5) as u32).min(inputs));
            let weights: Vec<_> = (first..end).map(|at| lanczos((f64::from(at) + 0.5 - centre) / scale)).collect();
            let unit = f64::from(1 << FRACTION_BITS) / weights.iter().sum::<f64>();
            (first as usize, weights.iter().map(|weight| (weight * unit).round() as i32).collect())
        };
        Self((0..outputs).map(taps).collect())
    }

    /// One pixel of the result. `line` gives the inputs from an index on.
    pub fn pixel<'a, I: Iterator<Item = &'a [u8; 3]>>(&self, output: u32, line: impl FnOnce(usize) -> I) -> [u8; 3] {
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

fn lanczos(x: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    if x.abs() < LOBES { sinc(x) * sinc(x / LOBES) } else { 0.0 }
}
