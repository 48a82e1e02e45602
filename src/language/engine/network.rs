//! A language model's weights, and the programs that run it.

use super::kv_cache::KvCache;
use crate::backend::webgpu::kernels::{Cursor, Output, Program, Sampler, View};
use crate::base::Result;
use crate::models::decoder::{Decoder, DecoderConfig, LanguageHead};
use crate::runtime::Runtime;
use crate::source::TensorIndex;
use crate::weights::{Quantize, WeightLoader};

/// All that it takes to put a model on a device, once or again.
pub struct LanguageSpec {
    pub config: DecoderConfig,
    pub tensors: TensorIndex,
    pub context_length: u32,
    pub quantize: Option<Quantize>,
}

pub(super) struct Network {
    decoder: Decoder,
    head: LanguageHead,
}

impl Network {
    /// The network, and the loader that gives its weights their contents.
    pub fn declare(runtime: &Runtime, spec: &LanguageSpec) -> Result<(Self, WeightLoader)> {
        let config = &spec.config;
        let mut weights = WeightLoader::new(runtime, &spec.tensors)?.quantizing(spec.quantize);
        let decoder = Decoder::new(config, config.layers, &mut weights)?;
        let head = LanguageHead::new(config, &decoder, &mut weights)?;
        Ok((Self { decoder, head }, weights))
    }

    /// Runs up to `rows` tokens at the cursor, and leaves the last one's hidden state in `last [1, hidden]`.
    pub fn body(&self, program: &mut Program, rows: u32, cache: &KvCache, cursor: &Cursor, last: &View) -> Result<()> {
        let output = if rows == 1 { Output::Into(last) } else { Output::New };
        let x = self.decoder.embed(program, &cursor.tokens(rows)?, output)?;
        self.decoder.add_positions(program, &x, cursor)?;
        let layers = self.decoder.layers();
        for (index, layer) in layers.iter().enumerate() {
            let sequence = cache.sequence(index, layer.rope(), cursor)?;
            if rows == 1 || index + 1 < layers.len() {
                layer.forward(program, &x, &sequence)?;
                continue;
            }
            let queries = layer.project_qkv(program, &x, &sequence)?;
            let query = program.last_row(&queries, cursor, Output::New)?;
            program.last_row(&x, cursor, Output::Into(last))?;
            layer.attend_and_mlp(program, last, &query, &sequence)?;
        }
        Ok(())
    }

    /// Samples the token that follows `last`.
    pub fn head(&self, program: &mut Program, last: &View, sampler: Sampler, cursor: &Cursor) -> Result<()> {
        let logits = self.head.logits(program, last)?;
        program.sample(&logits, sampler, cursor)
    }
}
