//! Convolution, group norm and RGBA over pictures that are cut into bands.

use holdfast::ops::{
    Activation, GroupNorm, HostMatrix, Linear, Output, Picture, Program, Resample, View, WeightFormat, Window,
};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{Bench, SOFTWARE};

/// `pixels` in bands of the given heights, each among NaNs.
fn banded(bench: &mut Bench, pixels: &HostMatrix, width: u32, heights: &[u32]) -> Picture {
    let mut rest = pixels.iter().cloned();
    let band = |height: &u32| bench.among_nans(&rest.by_ref().take((height * width) as usize).collect(), DType::F32);
    Picture::new(width, heights.iter().map(band).collect()).unwrap()
}

#[wasm_bindgen_test]
async fn convolutions_have_no_seams_between_bands_or_blocks() {
    let mut bench = Bench::new().await;
    let (width, heights, outputs) = (10, [3, 1, 1, 3], 5);
    let windows = [(1, Resample::Keep), (1, Resample::Halve), (1, Resample::Double), (0, Resample::Keep)];
    for ((radius, resample), channels) in windows.into_iter().flat_map(|window| [(window, 3), (window, 8)]) {
        let (pixels, norm) = (bench.random_rows(8 * width, channels), bench.input(3, channels, DType::F32));
        let filters = bench.random_rows(outputs, (2 * radius + 1) * (2 * radius + 1) * channels);
        let x = banded(&mut bench, &pixels, width, &heights);
        let linear = Linear::new(&bench.matrix(&[filters], WeightFormat::Bf16, false));
        let window = Window { radius, resample, norm: Some(norm), activation: Activation::Silu };
        let result = bench.output(window.output_size(&x).iter().product(), outputs, DType::F32);
        let convolve = |max_tensor_bytes, program: &mut Program| {
            *program = Program::new(max_tensor_bytes);
            for (first, band) in program.convolve(&x, &window, &linear, None)?.bands() {
                program.copy(band, Output::Into(&result.view.slice_rows(first, band.rows())?))?;
            }
            Ok(result.view.clone())
        };
        // The reference, which is recorded first, takes the picture whole. For the GPU, a block of patches is no whole
        // number of rows, and a doubled picture takes two bands.
        let limit = std::cell::Cell::new(u64::MAX);
        let case = format!("{resample:?}, radius {radius}, {channels} channels");
        bench.check(&case, &[SOFTWARE], &[(&result, 1e-5)], |program| convolve(limit.replace(4096), program)).await;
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
        let (x, norm) = (banded(&mut bench, &pixels, width, &heights), GroupNorm { groups, eps: 1e-6, gain, shift });
        let result = bench.output(3, channels, DType::F32);
        let record = |program: &mut Program| {
            let found = program.group_norm(&x, &norm)?;
            program.copy(&found, Output::Into(&result.view))
        };
        bench.check(&format!("{width} wide, {channels} channels"), &bench.tiers(), &[(&result, 1e-4)], record).await;
    }
    bench.finish();
}

#[wasm_bindgen_test]
async fn colours_become_opaque_bytes_and_saturate() {
    let mut bench = Bench::new().await;
    let mut colours = bench.random_rows(35, 3);
    colours.iter_mut().flatten().for_each(|colour| *colour *= 1.5);
    let (x, result) =
        (banded(&mut bench, &colours, 7, &[2, 3]), bench.runtime.zeros(&[35], DType::U32, "a test").unwrap());
    let record = |program: &mut Program| program.to_rgba(&x, &View::of(&result)?);
    bench.run(SOFTWARE, record).await;
    bench.interpret(record);
    assert_eq!(Bench::read(&result).await, bench.host.load(&result, 35));
}
