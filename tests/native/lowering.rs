//! Every published shape, on every tier, in every weight format and at every plan size, fits the device.

use std::collections::{BTreeSet, HashSet};

use holdfast::backend::webgpu::lower_probe;
use holdfast::embedding::HeadSpec;
use holdfast::embedding::network::{BATCH_TOKENS, EncoderNetwork, longest_input, rows_for};
use holdfast::formats::{BlockType, StoredType};
use holdfast::gpu::Capabilities;
use holdfast::image::{DenoiserTensors, TokenLayout};
use holdfast::language::engine::{Angles, Network, PREFILL_CHUNK, Pass};
use holdfast::language::{MAX_PARALLEL, context_length};
use holdfast::media::Size;
use holdfast::models::decoder::{DecoderConfig, model_types};
use holdfast::models::encoder::EncoderConfig;
use holdfast::models::flux2::{TextEncoder, TextEncoderInput, Transformer, TransformerConfig};
use holdfast::models::vae::{Vae, VaeConfig};
use holdfast::models::vit::{Tower, TowerConfig, TowerFamily};
use holdfast::ops::{
    MAX_STEP_ROWS, MatrixPart, PAGE_TOKENS, Packing, Pairing, Picture, Pooling, StoredRows, View, WeightFormat,
};
use holdfast::runtime::{Runtime, RuntimeOptions};
use holdfast::tensor::DType;
use holdfast::vision::{MAX_WHOLE_PATCHES, TowerTensors};
use holdfast::weights::Adapter;

use crate::limits::{Checker, tiers};
use crate::shapes::{Format, Shape};

/// Calls `check` with a description, a runtime and a checker, for each tier in each of `formats`. Tiers share most of
/// their shaders and formats few, so each format has a thread and a checker.
fn each_case(formats: &[Format], check: impl Fn(&str, &Runtime, &mut Checker, Capabilities, Format) + Sync) {
    let on_each_tier = |format| {
        let (runtime, mut checker) = (Runtime::new(RuntimeOptions::default()), Checker::default());
        // Integer dot products change nothing for floats.
        for (tier, device) in
            tiers().into_iter().filter(|(_, tier)| !(tier.integer_dots && Format::FLOATS.contains(&format)))
        {
            check(&format!("in {format:?} on {tier}"), &runtime, &mut checker, device, format);
        }
    };
    std::thread::scope(|scope| formats.iter().for_each(|&format| drop(scope.spawn(move || on_each_tier(format)))));
}

#[test]
fn every_family_has_a_published_shape() {
    let shapes: Vec<_> = ["language", "embedding", "vision"].into_iter().flat_map(Shape::all).collect();
    let covered: HashSet<_> = shapes.iter().map(Shape::model_type).collect();
    // These hold another family in a section of their config.
    let wrappers = ["gemma3", "gemma4", "mistral3", "smolvlm"];
    let families = model_types().chain(EncoderConfig::MODEL_TYPES).filter(|name| !wrappers.contains(name));
    assert_eq!(families.filter(|name| !covered.contains(name)).collect::<Vec<_>>(), [""; 0]);
}

fn check_language_models(formats: &[Format]) {
    let shapes = Shape::all("language");
    let steps = (1..=MAX_STEP_ROWS).filter(|rows| rows.is_power_of_two()).flat_map(|rows| {
        [Pass::Body { rows }, Pass::Head { rows, adjusted: false }, Pass::Head { rows, adjusted: true }]
    });
    let passes: HashSet<_> = (1..=PREFILL_CHUNK).map(Pass::prefill).chain(steps).collect();
    each_case(formats, |case, runtime, checker, device, format| {
        for shape in &shapes {
            let mut config = shape.config(DecoderConfig::read);
            if format.is_gguf()
                && ["llama", "mistral", "smollm3", "ministral3", "granite"].contains(&shape.model_type())
            {
                config.attentions_mut().for_each(|attention| attention.pairing = Pairing::Neighbours);
            }
            // The sizes of the context and the pools matter to attention alone, which sees no weights: one format
            // tries the extremes.
            let longest = context_length(&config, device.max_binding_bytes, None).unwrap();
            let short = [1, 2 * PAGE_TOKENS + 1].into_iter().filter(|_| format == Format::FLOATS[0]);
            for context in short.chain([longest]) {
                let mut weights = shape.weights(runtime, format, device.max_binding_bytes);
                let mut network = Network::declare(runtime, &config, &mut weights, context, MAX_PARALLEL).unwrap();
                for pool in network.pools.iter_mut().filter(|_| context == longest) {
                    let group = pool.describe(device.max_binding_bytes);
                    let (most, needed) = (group.max_pages, group.pages_for(longest));
                    assert!(most >= needed, "{}: the context does not fit a pool", shape.name);
                    pool.declare(runtime, most).unwrap();
                }
                network.angles = Angles::declare(runtime, &config, 2 * context, context).unwrap();
                for &pass in &passes {
                    let case = format!("{} {case}, {pass:?} with a context of {context}", shape.name);
                    checker.check(&case, device, |program| network.record(pass, program));
                }
            }
        }
    });
}

#[test]
fn language_models_fit_from_safetensors() {
    check_language_models(&[Format::of_safetensors(), vec![Format::Fp8]].concat());
}

#[test]
fn language_models_fit_from_gguf() {
    check_language_models(&Format::of_gguf());
}

#[test]
fn embedding_models_fit() {
    use Pooling::{First, Last, Max, Mean, RootMean, WeightedMean};
    const POOLINGS: [Pooling; 6] = [First, Last, Max, Mean, RootMean, WeightedMean];
    let shapes = Shape::all("embedding");
    each_case(&Format::of_safetensors(), |case, runtime, checker, device, format| {
        for shape in &shapes {
            let config = shape.config(EncoderConfig::read);
            let mut weights = shape.weights(runtime, format, device.max_binding_bytes);
            let (head, longest) = (
                HeadSpec::Dense(Vec::new()),
                config.max_length.min(longest_input(&config, device.max_binding_bytes)).min(8192),
            );
            let network = EncoderNetwork::declare(runtime, &config, (&POOLINGS, &head), &mut weights, longest).unwrap();
            for rows in (1..=longest.max(BATCH_TOKENS)).map(rows_for).collect::<BTreeSet<_>>() {
                let case = format!("{} {case}, {rows} rows", shape.name);
                checker.check(&case, device, |program| network.record(rows, program));
            }
        }
    });
}

#[test]
fn vision_towers_and_the_prefills_of_their_pictures_fit() {
    let shapes = Shape::all("vision");
    each_case(&Format::FLOATS, |case, runtime, checker, device, format| {
        for shape in &shapes {
            let (case, text) = (format!("{} {case}", shape.name), shape.config(DecoderConfig::read));
            let family = if text.picture_axes.is_some() { TowerFamily::Qwen } else { TowerFamily::Siglip };
            let config = shape.config(|config| TowerConfig::read(family, config, text.hidden_size));
            let mut weights = shape.weights(runtime, format, device.max_binding_bytes);
            let tower = Tower::new(&config, &mut weights).unwrap();
            let whole =
                [config.merge, 16, MAX_WHOLE_PATCHES.isqrt()].into_iter().filter(|_| family == TowerFamily::Qwen);
            for across in whole.chain([config.positions_across()]) {
                let tensors = TowerTensors::declare(runtime, &config, square(across)).unwrap();
                checker.check(&format!("{case}, {across} across"), device, |program| tensors.record(&tower, program));
            }
            let mut network = Network::declare(runtime, &text, &mut weights, 8192, 1).unwrap();
            network.pictures = Some(runtime.deferred(&[PREFILL_CHUNK, text.hidden_size], DType::F32).unwrap());
            let pass = Pass::Prefill { rows: PREFILL_CHUNK, has_pictures: true };
            checker.check(&case, device, |program| network.record(pass, program));
        }
    });
}

fn klein(network: &str) -> Shape {
    Shape::all("klein").into_iter().find(|shape| shape.name == network).unwrap()
}

fn klein_formats() -> Vec<Format> {
    let files =
        [Format::Fp8, Format::Gguf(BlockType::Q2K), Format::Gguf(BlockType::Q8_0), Format::MixedGguf(BlockType::Q6K)];
    [&Format::of_safetensors()[..], &files].concat()
}

fn square(side: u32) -> Size {
    Size { width: side, height: side }
}

#[test]
fn the_text_encoder_of_klein_fits() {
    let shape = klein("text_encoder");
    let config = shape.config(DecoderConfig::read);
    each_case(&klein_formats(), |case, runtime, checker, device, format| {
        let encoder = TextEncoder::new(&config, &mut shape.weights(runtime, format, device.max_binding_bytes)).unwrap();
        let view = |shape: [u32; 2], dtype| View::of(&runtime.deferred(&shape, dtype).unwrap()).unwrap();
        for length in [1, 77, 512] {
            let input = TextEncoderInput {
                tokens: view([1, length], DType::U32),
                ranges: view([length, 2], DType::U32),
                angles: view([length, encoder.angles(1).len() as u32], DType::F32),
                embedding: view([length, 3 * config.hidden_size], DType::F32),
            };
            checker.check(&format!("{length} tokens {case}"), device, |program| encoder.forward(program, &input));
        }
    });
}

/// The pixels along the side of one of klein's tokens.
const TOKEN_SIDE: u32 = 16;

const IMAGE_SIDES: [u32; 4] = [16, 512, 1024, 2048];

#[test]
fn the_transformer_of_klein_fits() {
    let shape = klein("transformer");
    let config = shape.config(TransformerConfig::read);
    let settings = serde_json::json!({ "r": 32, "lora_alpha": 16 });
    each_case(&klein_formats(), |case, runtime, checker, device, format| {
        let index = config.weights_of(&shape.index(format), true).unwrap();
        let mut weights = format.loader(runtime, &index, device.max_binding_bytes);
        let plain = Transformer::new(&config, &mut weights).unwrap();
        let lora = Adapter::new(&settings, &config.loras_of(&shape.loras(32)).unwrap()).unwrap();
        weights.adapt([&lora, &lora]);
        let adapted = plain.adapted(&mut weights).unwrap();
        // Five references are four and a picture that is edited.
        let cases = IMAGE_SIDES.into_iter().flat_map(|side| [(side, 0, &plain), (side, 5, &plain)]);
        for (side, references, transformer) in cases.chain([(16, 0, &adapted), (1024, 1, &adapted)]) {
            let grid = square(side / TOKEN_SIDE);
            let layout =
                TokenLayout { text: 512, output: grid, references: vec![square(1024 / TOKEN_SIDE); references] };
            let tensors = DenoiserTensors::declare(runtime, &config, &layout, TOKEN_SIDE).unwrap();
            let case = format!("{side} px with {references} references {case}");
            checker.check(&case, device, |program| tensors.record_pass(transformer, program));
        }
    });
}

#[test]
fn the_vae_of_klein_fits() {
    let (shape, transformer) = (klein("vae"), klein("transformer").config(TransformerConfig::read));
    let config = shape.config(VaeConfig::read);
    each_case(&Format::FLOATS, |case, runtime, checker, device, format| {
        let vae = Vae::new(&config, &mut shape.weights(runtime, format, device.max_binding_bytes)).unwrap();
        for side in IMAGE_SIDES {
            let layout = TokenLayout { text: 1, output: square(side / TOKEN_SIDE), references: Vec::new() };
            let tensors = DenoiserTensors::declare(runtime, &transformer, &layout, TOKEN_SIDE).unwrap();
            checker
                .check(&format!("decoding {side} px {case}"), device, |program| tensors.record_decode(&vae, program));
        }
        for side in [64, 1024, 2048] {
            let view = |shape: [u32; 2]| View::of(&runtime.deferred(&shape, DType::F32).unwrap()).unwrap();
            let picture = Picture::new(side, vec![view([side * side, 3])]).unwrap();
            let latents = view([(side / config.scale()).pow(2), config.latent_channels]);
            checker
                .check(&format!("encoding {side} px {case}"), device, |program| vae.encode(program, picture, &latents));
        }
    });
}

#[test]
fn the_probe_of_integer_speed_fits() {
    let mut checker = Checker::default();
    for (tier, device) in tiers() {
        for integer in [false, true] {
            checker.check_lowered(&format!("the probe on {tier}"), device, lower_probe(device, integer, 1));
        }
    }
}

#[test]
fn every_stored_type_packs() {
    let blocks = BlockType::ALL.map(|blocks| (StoredType::Blocks(blocks), Packing::keeping(blocks)));
    let floats = [DType::Bf16, DType::F16, DType::F32].map(StoredType::Dense).into_iter();
    let quantized = floats.flat_map(|stored| [Packing::Q4, Packing::Q6, Packing::Q8].map(|to| (stored.clone(), to)));
    let fp8 = [StoredType::Fp8, StoredType::Fp8Scales(128)].map(|stored| (stored, Packing::FP8));
    let (runtime, mut checker) = (Runtime::new(RuntimeOptions::default()), Checker::default());
    for (stored, packing) in quantized.chain(blocks).chain(fp8) {
        let (count, cols) = (4096, 4096);
        let source = runtime.deferred(&[count, stored.row_bytes(cols) as u32], DType::U8).unwrap();
        let tensor = runtime.deferred(&[count, packing.planes(cols)[3]], DType::U32).unwrap();
        let target = MatrixPart { tensor, format: WeightFormat::Packed(packing), rows: count };
        let rows = StoredRows { stored, offset: 0, count, cols, target, first_row: 0 };
        for (tier, device) in tiers() {
            let case = format!("{} as {packing:?} on {tier}", rows.stored);
            checker.check(&case, device, |program| program.pack(&source, &rows));
        }
    }
}
