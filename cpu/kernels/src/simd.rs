//! Arithmetic on vectors of four floats, and on rows of them.

use core::arch::wasm32::*;

use holdfast_cpu_protocol::Activation;

pub const ZERO: v128 = f32x4(0.0, 0.0, 0.0, 0.0);

/// A [`constant`](crate::memory::constant) with a float in each lane.
#[macro_export]
macro_rules! floats {
    ($value:expr) => {
        $crate::memory::constant(&const { core::arch::wasm32::f32x4($value, $value, $value, $value) })
    };
}

/// The same with a word.
#[macro_export]
macro_rules! words {
    ($value:expr) => {
        $crate::memory::constant(&const { core::arch::wasm32::u32x4($value, $value, $value, $value) })
    };
}

/// By Horner's rule, with the highest factor first.
macro_rules! polynomial {
    ($x:expr; $highest:expr, $($factor:expr),*) => {{
        let (x, sum) = ($x, floats!($highest));
        $(let sum = madd(sum, x, floats!($factor));)*
        sum
    }};
}

/// `a * b + c`, in one instruction where the processor has one.
#[inline(always)]
pub fn madd(a: v128, b: v128, c: v128) -> v128 {
    #[cfg(target_feature = "relaxed-simd")]
    return f32x4_relaxed_madd(a, b, c);
    #[cfg(not(target_feature = "relaxed-simd"))]
    f32x4_add(f32x4_mul(a, b), c)
}

#[inline(always)]
pub fn lanes(vector: v128) -> [f32; 4] {
    bytemuck::cast(vector)
}

/// The sum of the lanes of `a`, and then that of `b`, in the first two lanes.
#[inline(always)]
pub fn sum_lanes(a: v128, b: v128) -> v128 {
    let halves = f32x4_add(i32x4_shuffle::<0, 4, 1, 5>(a, b), i32x4_shuffle::<2, 6, 3, 7>(a, b));
    f32x4_add(halves, i32x4_shuffle::<2, 3, 0, 1>(halves, halves))
}

#[inline(always)]
pub fn total(vector: v128) -> f32 {
    f32x4_extract_lane::<0>(sum_lanes(vector, vector))
}

/// Adding this to a float below 2^22 leaves its nearest integer in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// The nearest integers of floats below 2^22, in two instructions where wasm's own conversion takes seven.
#[inline(always)]
pub fn to_integers(floats: v128) -> v128 {
    let rounder = floats!(ROUNDER);
    i32x4_sub(f32x4_add(floats, rounder), rounder)
}

/// Unlike `from_fn`, this is sure to leave each index a constant.
#[inline(always)]
pub fn eight<T>(each: impl Fn(usize) -> T) -> [T; 8] {
    [each(0), each(1), each(2), each(3), each(4), each(5), each(6), each(7)]
}

/// The greatest lane.
pub fn greatest(vector: v128) -> f32 {
    let halves = f32x4_pmax(vector, i32x4_shuffle::<2, 3, 0, 1>(vector, vector));
    f32x4_extract_lane::<0>(f32x4_pmax(halves, i32x4_shuffle::<1, 0, 3, 2>(halves, halves)))
}

/// The values as vectors, the last one filled with `filler`.
#[inline(always)]
pub fn vectors(values: &[f32], filler: f32) -> impl Iterator<Item = v128> {
    let (whole, rest) = values.as_chunks::<4>();
    let last = (!rest.is_empty()).then(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(filler)));
    whole.iter().copied().chain(last).map(bytemuck::cast::<[f32; 4], v128>)
}

#[inline(always)]
pub fn map(values: &mut [f32], function: impl Fn(v128) -> v128) {
    let (whole, rest) = values.as_chunks_mut::<4>();
    whole.iter_mut().for_each(|four| *four = lanes(function(bytemuck::cast(*four))));
    let last = vectors(rest, 0.0).next();
    if let Some(last) = last {
        rest.copy_from_slice(&lanes(function(last))[..rest.len()]);
    }
}

pub fn scale(values: &mut [f32], factor: f32) {
    if factor != 1.0 {
        values.iter_mut().for_each(|value| *value *= factor);
    }
}

pub fn sum(values: &[f32]) -> f32 {
    total(vectors(values, 0.0).fold(ZERO, |sum, four| f32x4_add(sum, four)))
}

pub fn squares(values: &[f32]) -> f32 {
    total(vectors(values, 0.0).fold(ZERO, |sum, four| madd(four, four, sum)))
}

/// The greatest value that is a number.
pub fn maximum(values: &[f32]) -> f32 {
    let none = f32::NEG_INFINITY;
    greatest(vectors(values, none).fold(f32x4_splat(none), |most, four| f32x4_pmax(most, four)))
}

pub fn rms_norm(values: &mut [f32], eps: f32) {
    scale(values, (squares(values) / values.len() as f32 + eps).sqrt().recip());
}

/// Within 3e-7 of the true value, which it takes for 0 below -87.7 and as no more than e^88.
#[inline(always)]
pub fn exp(x: v128) -> v128 {
    // Adding this leaves a float's nearest integer, with the bias of an exponent, in its low bits.
    const BIASED: f32 = ROUNDER + 127.0;
    // ln 2 in two parts, the first of so few bits that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let x = f32x4_pmin(f32x4_pmax(x, floats!(-88.0)), floats!(88.0));
    let rounded = madd(x, floats!(std::f32::consts::LOG2_E), floats!(BIASED));
    let doublings = f32x4_sub(rounded, floats!(BIASED));
    let rest = madd(doublings, floats!(-LN_2[1]), madd(doublings, floats!(-LN_2[0]), x));
    let series = polynomial!(rest; 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0);
    f32x4_mul(series, i32x4_shl(rounded, 23))
}

/// `x * sigmoid(gate)`.
#[inline(always)]
fn gated(x: v128, gate: v128) -> v128 {
    f32x4_div(x, f32x4_add(floats!(1.0), exp(f32x4_neg(gate))))
}

pub fn sigmoid(values: &mut [f32]) {
    map(values, |x| gated(floats!(1.0), x));
}

/// With formula 7.1.26 of Abramowitz and Stegun for the normal distribution's tail, which is within 1e-7.
#[inline(always)]
fn gelu(x: v128) -> v128 {
    let size = f32x4_abs(x);
    let t = f32x4_div(floats!(1.0), polynomial!(size; 0.231_641_9, 1.0));
    let series = polynomial!(t; 0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8, 0.0);
    let tail = f32x4_mul(series, exp(f32x4_mul(f32x4_mul(x, x), floats!(-0.5))));
    f32x4_sub(f32x4_pmax(x, ZERO), f32x4_mul(size, tail))
}

pub fn activate(values: &mut [f32], activation: Activation) {
    match activation {
        Activation::Identity => {}
        Activation::Silu => map(values, |x| gated(x, x)),
        Activation::Gelu => map(values, gelu),
        // (1 + tanh(u)) / 2 is sigmoid(2u).
        Activation::GeluTanh => map(values, |x| gated(x, polynomial!(x; 0.071_354_814, 0.0, 1.595_769_2, 0.0))),
        Activation::Relu => map(values, |x| f32x4_pmax(x, ZERO)),
        Activation::Scale(factor) => scale(values, factor),
        Activation::SoftCap(cap) => map(values, |x| {
            f32x4_sub(gated(f32x4_splat(2.0 * cap), f32x4_mul(x, f32x4_splat(2.0 / cap))), f32x4_splat(cap))
        }),
    }
}
