//! An image model's programs on tensors that have no memory, which tell what to time and to compile during a load, and
//! how much memory an image takes.

use super::denoiser::{DenoiserTensors, TokenLayout};
use super::request::{DEFAULT_SIDE, MAX_TEXT_TOKENS};
use super::spec::ImageSpec;
use crate::base::Result;
use crate::media::Size;
use crate::models::flux2::{TextEncoder, TextEncoderInput};
use crate::ops::{Program, View};
use crate::runtime::Runtime;
use crate::serve::{Needs, Target};
use crate::tensor::DType;

/// Records a prompt, a pass and a decoding at the two usual sizes. Other sizes share most of their shaders.
pub(super) fn rehearse(runtime: &Runtime, spec: &ImageSpec, program: &mut Program) -> Result<()> {
    let [mut vae, mut transformer, mut text] = spec.loaders(runtime)?;
    let (vae, transformer) = (spec.vae(&mut vae)?, spec.transformer(&mut transformer)?);
    record_prompt(runtime, spec, &spec.text_encoder(&mut text)?, program)?;
    for side in [DEFAULT_SIDE / 2, DEFAULT_SIDE] {
        let tensors = square(runtime, spec, side)?;
        tensors.record_pass(&transformer, program)?;
        tensors.record_decode(&vae, program)?;
    }
    Ok(())
}

/// For an image of the default size. Where memory is short, each stage has it to itself beside the VAE.
pub(super) fn needs(spec: &ImageSpec, target: &Target) -> Result<Needs> {
    let runtime = &target.runtime;
    let mut weights = spec.parts().map(|(tensors, quantize)| target.weights(tensors, quantize));
    let [vae, transformer, text] = &mut weights;
    let (vae, transformer, text) = (spec.vae(vae)?, spec.transformer(transformer)?, spec.text_encoder(text)?);
    let tensors = square(runtime, spec, DEFAULT_SIDE)?;
    let (mut prompt, mut pass, mut decode) = (target.footprint(), target.footprint(), target.footprint());
    prompt.add(&|program| record_prompt(runtime, spec, &text, program))?;
    pass.add(&|program| tensors.record_pass(&transformer, program))?;
    let mut image = pass.clone();
    for footprint in [&mut decode, &mut image] {
        footprint.add(&|program| tensors.record_decode(&vae, program))?;
    }
    let [vae, _, text] = weights.map(|weights| weights.gpu_bytes());
    Ok(Needs {
        bytes: text + image.bytes(),
        least_bytes: decode.bytes().max(vae + prompt.bytes().max(pass.bytes())),
        is_bindable: prompt.is_bindable() && image.is_bindable(),
    })
}

fn record_prompt(runtime: &Runtime, spec: &ImageSpec, encoder: &TextEncoder, program: &mut Program) -> Result<()> {
    let view = |shape: [u32; 2], dtype| View::of(&runtime.deferred(&shape, dtype)?);
    let prompt = TextEncoderInput {
        tokens: view([1, MAX_TEXT_TOKENS], DType::U32)?,
        ranges: view([MAX_TEXT_TOKENS, 2], DType::U32)?,
        angles: view([MAX_TEXT_TOKENS, encoder.angles(1).len() as u32], DType::F32)?,
        embedding: view([MAX_TEXT_TOKENS, spec.transformer.text_width], DType::F32)?,
    };
    encoder.forward(program, &prompt)
}

/// The tensors for an image with `side` pixels on each side.
fn square(runtime: &Runtime, spec: &ImageSpec, side: u32) -> Result<DenoiserTensors> {
    let token_side = spec.rules.token_side;
    let output = Size { width: side / token_side, height: side / token_side };
    let layout = TokenLayout { text: MAX_TEXT_TOKENS, output, references: Vec::new() };
    DenoiserTensors::declare(runtime, &spec.transformer, &layout, token_side)
}
