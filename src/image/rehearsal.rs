//! An image model's programs on tensors that have no memory, which tell what to time and to compile during a load.

use super::denoiser::{DenoiserTensors, TokenLayout};
use super::request::{DEFAULT_SIDE, MAX_TEXT_TOKENS};
use super::spec::ImageSpec;
use crate::base::Result;
use crate::media::Size;
use crate::models::flux2::TextEncoderInput;
use crate::ops::{Program, View};
use crate::runtime::Runtime;
use crate::tensor::DType;

/// Records a prompt, a pass and a decoding at the two usual sizes. Other sizes share most of their shaders.
pub(super) fn rehearse(runtime: &Runtime, spec: &ImageSpec, program: &mut Program) -> Result<()> {
    let [mut vae, mut transformer, mut text] = spec.loaders(runtime)?;
    let (vae, transformer) = (spec.vae(&mut vae)?, spec.transformer(&mut transformer)?);
    let (encoder, token_side) = (spec.text_encoder(&mut text)?, spec.rules.token_side);
    let view = |shape: [u32; 2], dtype| View::of(&runtime.deferred(&shape, dtype)?);
    let prompt = TextEncoderInput {
        tokens: view([1, MAX_TEXT_TOKENS], DType::U32)?,
        ranges: view([MAX_TEXT_TOKENS, 2], DType::U32)?,
        angles: view([MAX_TEXT_TOKENS, encoder.angles(1).len() as u32], DType::F32)?,
        embedding: view([MAX_TEXT_TOKENS, spec.transformer.text_width], DType::F32)?,
    };
    encoder.forward(program, &prompt)?;
    for side in [DEFAULT_SIDE / 2, DEFAULT_SIDE] {
        let output = Size { width: side / token_side, height: side / token_side };
        let layout = TokenLayout { text: MAX_TEXT_TOKENS, output, references: Vec::new() };
        let tensors = DenoiserTensors::declare(runtime, &spec.transformer, &layout, token_side)?;
        tensors.record_pass(&transformer, program)?;
        tensors.record_decode(&vae, program)?;
    }
    Ok(())
}
