//! Convolution and group norm over pictures that are cut into bands.

use holdfast::backend::webgpu::kernels::{
    Activation, GroupNorm, Linear, Output, Picture, Program, Resample, WeightFormat, Window,
};
use holdfast::gpu::Capabilities;
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{Bench, Rows, dot};

const EPS: f64 = 1e-6;

/// `pixels` in bands of the given heights, each among NaNs.
fn banded(bench: &Bench, pixels: &Rows, width: u32, heights: &[u32]) -> Picture {
    let mut rest = pixels.iter().cloned();
    let band =
        |height: &u32| bench.among(f64::NAN, rest.by_ref().take((height * width) as usize).collect(), DType::F32);
    Picture::new(width, heights.iter().map(band).map(|band| band.view).collect()).unwrap()
}

/// The mean and the reciprocal deviation of the group of each channel.
fn statistics(pixels: &Rows, groups: usize) -> Vec<(f64, f64)> {
    let members = pixels[0].len() / groups;
    let of_group = |group: usize| {
        let values: Vec<f64> = pixels.iter().flat_map(|pixel| &pixel[group * members..][..members]).copied().collect();
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64;
        vec![(mean, (variance + EPS).sqrt().recip()); members]
    };
    (0..groups).flat_map(of_group).collect()
}

fn convolve(pixels: &Rows, [width, height]: [i32; 2], filters: &Rows, radius: i32, resample: Resample) -> Rows {
    let (zoom, stride, padding) = match resample {
        Resample::Keep => (1, 1, radius),
        Resample::Halve => (1, 2, 0),
        Resample::Double => (2, 1, radius),
    };
    let (zeros, side, across) = (vec![0.0; pixels[0].len()], 2 * radius + 1, width * zoom / stride);
    let read = |y: i32, x: i32| {
        let inside = (0..height * zoom).contains(&y) && (0..width * zoom).contains(&x);
        if inside { &pixels[(y / zoom * width + x / zoom) as usize] } else { &zeros }
    };
    let output = |at: i32| {
        let (top, left) = (at / across * stride - padding, at % across * stride - padding);
        let patch: Vec<f64> =
            (0..side * side).flat_map(|tap| read(top + tap / side, left + tap % side)).copied().collect();
        filters.iter().map(|filter| dot(filter, &patch)).collect()
    };
    (0..across * (height * zoom / stride)).map(output).collect()
}

#[wasm_bindgen_test]
async fn convolutions_have_no_seams_between_bands_or_blocks() {
    let mut bench = Bench::new().await;
    // A block of patches is then no whole number of rows, and a doubled picture takes two bands.
    let form = Capabilities { max_binding_bytes: 4096, ..bench.forms()[0].1 };
    let (width, heights, outputs) = (10, [3, 1, 1, 3], 5);
    let windows = [(1, Resample::Keep), (1, Resample::Halve), (1, Resample::Double), (0, Resample::Keep)];
    for ((radius, resample), channels) in windows.into_iter().flat_map(|window| [(window, 3), (window, 8)]) {
        let (pixels, norm) = (bench.random_rows(8 * width, channels), bench.input(3, channels, DType::F32));
        let filters = bench.random_rows(outputs, (2 * radius + 1) * (2 * radius + 1) * channels);
        let activate = |(at, value): (usize, &f64)| {
            let normed = (value - norm.values[0][at]) * norm.values[1][at] + norm.values[2][at];
            normed / (1.0 + (-normed).exp())
        };
        let activated = pixels.iter().map(|pixel| pixel.iter().enumerate().map(activate).collect()).collect();
        let expected = convolve(&activated, [width as i32, 8], &filters, radius as i32, resample);

        let (x, weight) =
            (banded(&bench, &pixels, width, &heights), bench.matrix(&[filters], WeightFormat::Bf16, false));
        let window = Window { radius, resample, norm: Some(norm.view), activation: Activation::Silu };
        let result = bench.output(expected.len() as u32, outputs, DType::F32);
        let record = |program: &mut Program| {
            // Only the operations' own scratch memory is to be held to the limit, and not the guarded result.
            *program = Program::new(form);
            for (first, band) in program.convolve(&x, &window, &Linear::new(&weight), None)?.bands() {
                program.copy(band, Output::Into(&result.view.slice_rows(first, band.rows())?))?;
            }
            Ok(())
        };
        bench.run(bench.forms()[0].1, record).await;
        bench.compare(&format!("{resample:?}, radius {radius}, {channels} channels"), &result, &expected, 1e-5).await;
    }
    bench.finish();
}

#[wasm_bindgen_test]
async fn group_statistics_hold_far_from_zero_and_over_many_values() {
    let mut bench = Bench::new().await;
    for (width, heights, channels, groups) in
        [(1, vec![1], 2, 1), (37, vec![9, 1, 14], 15, 3), (512, vec![70, 58], 4, 2)]
    {
        // Squares of values around 4,096 would leave f32 nothing of a variance near 1.
        let mut pixels = bench.random_rows(width * heights.iter().sum::<u32>(), channels);
        pixels.iter_mut().for_each(|pixel| pixel.iter_mut().zip(0..).for_each(|(x, at)| *x += 4096.0 + f64::from(at)));
        let [gain, shift] = [(); 2].map(|()| bench.input(1, channels, DType::F32));
        let (means, scales): (Vec<_>, Vec<_>) = statistics(&pixels, groups as usize).into_iter().unzip();
        let scales = scales.iter().zip(&gain.values[0]).map(|(scale, gain)| scale * gain).collect();
        let expected = vec![means, scales, shift.values[0].clone()];

        let x = banded(&bench, &pixels, width, &heights);
        let norm = GroupNorm { groups, eps: EPS as f32, gain: gain.view, shift: shift.view };
        for (name, form) in bench.forms() {
            let result = bench.output(3, channels, DType::F32);
            let record = |program: &mut Program| {
                let found = program.group_norm(&x, &norm)?;
                program.copy(&found, Output::Into(&result.view)).map(drop)
            };
            bench.run(form, record).await;
            bench.compare(&format!("{name}: {width} wide, {channels} channels"), &result, &expected, 1e-4).await;
        }
    }
    bench.finish();
}
