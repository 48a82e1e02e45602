//! Reads and writes the rows of operands as f32, whatever they hold.

use core::arch::wasm32::*;

use half::{bf16, f16};
use holdfast_cpu_protocol::{Destination, Element, Norm, View, Walk};

use crate::memory::Address;
use crate::{floats, simd, team, words};

/// A type of float that kernels widen as they load it.
pub trait Float {
    const BYTES: usize = 2;
    /// The widened values times this are the stored ones.
    const FACTOR: f32 = 1.0;

    /// Eight elements as two vectors.
    fn widen(at: Address) -> [v128; 2];

    /// The same with their stored values.
    #[inline(always)]
    fn exactly(at: Address) -> [f32; 8] {
        let exact = |four| if Self::FACTOR == 1.0 { four } else { f32x4_mul(four, floats!(Self::FACTOR)) };
        bytemuck::cast(Self::widen(at).map(exact))
    }
}

impl Float for f32 {
    const BYTES: usize = 4;

    #[inline(always)]
    fn widen(at: Address) -> [v128; 2] {
        [at.load(), (at + 16).load()]
    }
}

impl Float for bf16 {
    #[inline(always)]
    fn widen(at: Address) -> [v128; 2] {
        let eight = at.load();
        [
            i16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(simd::ZERO, eight),
            i16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(simd::ZERO, eight),
        ]
    }
}

/// Wasm cannot convert f16. This moves the one in the high bits of each word to the places of an f32's bits, whose
/// exponent has a bias that is larger by 112. Infinities and NaNs so become large numbers.
#[inline(always)]
fn as_small_f32(words: v128) -> v128 {
    v128_and(i32x4_shr(words, 3), words!(0x8fff_ffff))
}

impl Float for f16 {
    const FACTOR: f32 = (1u128 << 112) as f32;

    #[inline(always)]
    fn widen(at: Address) -> [v128; 2] {
        bf16::widen(at).map(as_small_f32)
    }
}

/// A [`Float`] of 16 bits.
pub trait Half: Float {
    /// The values of those in the high bits of each word, whose low bits are zero.
    fn of_high_bits(words: v128) -> v128;
}

impl Half for bf16 {
    #[inline(always)]
    fn of_high_bits(words: v128) -> v128 {
        words
    }
}

impl Half for f16 {
    #[inline(always)]
    fn of_high_bits(words: v128) -> v128 {
        f32x4_mul(as_small_f32(words), floats!(Self::FACTOR))
    }
}

/// Evaluates an expression with a name for the [`Float`] of an [`Element`].
#[macro_export]
macro_rules! with_float {
    ($element:expr, $float:ident => $body:expr) => {
        match $element {
            holdfast_cpu_protocol::Element::F16 => {
                type $float = half::f16;
                $body
            }
            holdfast_cpu_protocol::Element::Bf16 => {
                type $float = half::bf16;
                $body
            }
            _ => {
                type $float = f32;
                $body
            }
        }
    };
}

/// Fills `values` from consecutive elements.
pub fn read(element: Element, at: Address, values: &mut [f32]) {
    with_float!(element, F => {
        let eight = |index: usize| F::exactly(at + 8 * index * F::BYTES);
        let (whole, rest) = values.as_chunks_mut();
        whole.iter_mut().enumerate().for_each(|(index, values)| *values = eight(index));
        if !rest.is_empty() {
            rest.copy_from_slice(&eight(whole.len())[..rest.len()]);
        }
    });
}

/// The rows of a [`View`] while a plan runs.
pub trait Rows {
    fn address(&self, row: usize, col: usize) -> Address;
    fn read(&self, row: usize, col: usize, values: &mut [f32]);
    fn write(&self, row: usize, col: usize, values: &[f32]);
    /// A row of a view of f32.
    fn floats(&self, row: usize) -> &[f32];
    fn word(&self, row: usize, col: usize) -> u32;

    /// Replaces each value by `function` of it and of its element.
    #[inline(always)]
    fn combine(&self, row: usize, col: usize, values: &mut [f32], function: impl Fn(f32, f32) -> f32) {
        let mut elements = [0.0; 64];
        for (index, values) in values.chunks_mut(64).enumerate() {
            self.read(row, col + 64 * index, &mut elements[..values.len()]);
            values.iter_mut().zip(&elements).for_each(|(value, &element)| *value = function(*value, element));
        }
    }
}

impl Rows for View {
    #[inline(always)]
    fn address(&self, row: usize, col: usize) -> Address {
        assert!(row < self.rows as usize && col < self.cols as usize);
        let start = if self.in_scratch { team::scratch() + self.at as usize } else { self.at.into() };
        start + (row * self.stride as usize + col) * self.element.bytes()
    }

    fn read(&self, row: usize, col: usize, values: &mut [f32]) {
        read(self.element, self.address(row, col), values);
    }

    fn write(&self, row: usize, col: usize, values: &[f32]) {
        let at = self.address(row, col);
        let narrow = |bits: fn(f32) -> u16| {
            at.slice_mut(values.len()).iter_mut().zip(values).for_each(|(place, &value)| *place = bits(value));
        };
        match self.element {
            Element::F16 => narrow(|value| f16::from_f32(value).to_bits()),
            Element::Bf16 => narrow(|value| bf16::from_f32(value).to_bits()),
            Element::F32 | Element::Word => copy(values, at.slice_mut(values.len())),
        }
    }

    fn floats(&self, row: usize) -> &[f32] {
        self.address(row, 0).slice(self.cols as usize)
    }

    fn word(&self, row: usize, col: usize) -> u32 {
        self.address(row, col).load()
    }
}

/// For short rows. Wasm's own copy is a call out of the module.
pub fn copy(from: &[f32], to: &mut [f32]) {
    read(Element::F32, Address::from(from.as_ptr() as u32), to);
}

/// Writes part of a row of a result. `values` are lost.
pub fn deliver(result: &Destination, row: usize, col: usize, values: &mut [f32]) {
    if result.accumulates {
        result.view.combine(row, col, values, |value, held| value + held);
    }
    result.view.write(row, col, values);
}

/// One element of a walk over floats.
pub fn walked<const AXES: usize>(walk: &Walk<AXES>, indices: [usize; AXES]) -> f32 {
    let steps = indices.iter().zip(walk.strides).map(|(&index, stride)| (index as u32).wrapping_mul(stride));
    let bytes = steps.fold(0, u32::wrapping_add).wrapping_mul(walk.start.element.bytes() as u32);
    let at = Address::from(walk.start.address(0, 0).number().wrapping_add(bytes));
    match walk.start.element {
        Element::F16 => f16::from_bits(at.load()).to_f32(),
        Element::Bf16 => bf16::from_bits(at.load()).to_f32(),
        Element::F32 | Element::Word => at.load(),
    }
}

pub fn normalise(values: &mut [f32], norm: &Norm) {
    if norm.centred {
        let mean = simd::sum(values) / values.len() as f32;
        values.iter_mut().for_each(|value| *value -= mean);
    }
    simd::rms_norm(values, norm.eps);
    norm.gain.inspect(|gain| gain.combine(0, 0, values, |value, gain| value * (gain + norm.gain_base)));
    norm.shift.inspect(|shift| shift.combine(0, 0, values, |value, shift| value + shift));
}
