//! Numbers to and from the little-endian bytes of each dtype.

use half::{bf16, f16};

use super::dtype::DType;
use crate::base::Result;
use crate::error;

impl DType {
    pub fn is_float(self) -> bool {
        matches!(self, Self::Bf16 | Self::F16 | Self::F32 | Self::F64)
    }

    /// Fills `bytes` with `numbers`. Floats round to nearest, ties to even; integers truncate and wrap, as a typed
    /// array's do.
    pub fn encode(self, numbers: impl IntoIterator<Item = f64>, bytes: &mut [u8]) {
        for (number, element) in numbers.into_iter().zip(bytes.chunks_exact_mut(self.size() as usize)) {
            let bits: u64 = match self {
                Self::Bf16 => bf16::from_f32(round_to_odd(number)).to_bits().into(),
                Self::F16 => f16::from_f32(round_to_odd(number)).to_bits().into(),
                Self::F32 => (number as f32).to_bits().into(),
                Self::F64 => number.to_bits(),
                Self::I32 | Self::U32 | Self::I8 | Self::U8 => (number % 4_294_967_296.0) as i64 as u64,
            };
            element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
        }
    }

    /// The elements of `bytes`, each of which an `f64` holds exactly.
    pub fn decode(self, bytes: &[u8]) -> impl Iterator<Item = f64> {
        bytes.chunks_exact(self.size() as usize).map(move |element| {
            let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            match self {
                Self::Bf16 => bf16::from_bits(bits as u16).to_f64(),
                Self::F16 => f16::from_bits(bits as u16).to_f64(),
                Self::F32 => f32::from_bits(bits as u32).into(),
                Self::F64 => f64::from_bits(bits),
                Self::I32 => (bits as i32).into(),
                Self::I8 => (bits as i8).into(),
                Self::U32 | Self::U8 => bits as f64,
            }
        })
    }

    /// The elements of `bytes` as bytes of the dtype `target`.
    pub fn convert(self, bytes: &[u8], target: Self) -> Result<Vec<u8>> {
        let mut converted = zeroed(bytes.len() as u64 / self.size() * target.size())?;
        if self == target {
            let length = converted.len();
            converted.copy_from_slice(&bytes[..length]);
        } else {
            target.encode(self.decode(bytes), &mut converted);
        }
        Ok(converted)
    }
}

/// Host memory of a size that a caller chose, without aborting when there is none.
pub fn zeroed(length: u64) -> Result<Vec<u8>> {
    let bytes = usize::try_from(length).ok().and_then(|length| bytemuck::try_zeroed_vec(length).ok());
    bytes.ok_or_else(|| error!(OutOfMemory, "could not allocate {length} bytes of host memory"))
}

/// Narrows so that an inexact result has its last bit set. Rounding that again to 16 bits gives what one rounding
/// would; rounding to nearest twice does not, just beside a tie.
fn round_to_odd(number: f64) -> f32 {
    let nearest = number as f32;
    if f64::from(nearest) == number || !nearest.is_finite() {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > number.abs());
    f32::from_bits(toward_zero | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(dtype: DType, number: f64) -> f64 {
        let mut bytes = vec![0; dtype.size() as usize];
        dtype.encode([number], &mut bytes);
        dtype.decode(&bytes).next().unwrap()
    }

    #[test]
    fn every_16_bit_tie_goes_to_even_and_its_neighbours_to_nearest() {
        for (dtype, largest) in [(DType::Bf16, 0x7f7f_u16), (DType::F16, 0x7bff)] {
            let value = |bits: u16| dtype.decode(&bits.to_le_bytes()).next().unwrap();
            for bits in 0..largest {
                let (low, high) = (value(bits), value(bits + 1));
                let tie = (low + high) / 2.0;
                let even = if bits % 2 == 0 { low } else { high };
                for (number, expected) in [(low, low), (tie.next_down(), low), (tie, even), (tie.next_up(), high)] {
                    assert_eq!(round(dtype, number), expected, "{dtype} of {number:e}");
                    assert_eq!(round(dtype, -number), -expected, "{dtype} of -{number:e}");
                }
            }
        }
    }

    #[test]
    fn extremes_follow_ieee_and_typed_arrays() {
        let rows = [
            (DType::F16, 65519.9, 65504.0),
            (DType::F16, 65520.0, f64::INFINITY),
            (DType::Bf16, -1e300, f64::NEG_INFINITY),
            (DType::Bf16, 1e-300, 0.0),
            (DType::U8, -1.9, 255.0),
            (DType::I8, 200.0, -56.0),
            (DType::I32, 4_294_967_301.0, 5.0),
            (DType::U32, -1.0, 4_294_967_295.0),
            (DType::I32, f64::INFINITY, 0.0),
            (DType::U32, f64::NAN, 0.0),
        ];
        for (dtype, number, expected) in rows {
            assert_eq!(round(dtype, number), expected, "{dtype} of {number}");
        }
        assert!(round(DType::Bf16, f64::NAN).is_nan() && round(DType::F16, f64::NAN).is_nan());
    }
}
