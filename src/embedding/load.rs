//! From a checkpoint to an embedder or a reranker that answers requests.

use std::rc::Rc;

use futures::try_join;
use serde_json::Value;

use super::head::{DenseSpec, HeadSpec};
use super::model::{EmbeddingModel, EmbeddingText};
use super::network::{BATCH_TOKENS, EncoderNetwork, longest_input, rows_for};
use super::recipe::{MODULES, ModuleEntry, ModuleList, Recipe, RecipeFiles, SETTINGS, TRANSFORMER};
use super::session::EmbeddingSpec;
use crate::backend::Executor;
use crate::base::fields::Fields;
use crate::base::js_host::warn;
use crate::base::{Result, alternatives, json};
use crate::models::encoder::{Encoder, EncoderConfig};
use crate::serve::{Lease, LoadSettings, ModelInfo, ModelKind, Needs, Resident, Target};
use crate::source::{Checkpoint, Part, Progress, TensorIndex};
use crate::text::{Tokenizer, TokenizerConfig, TokenizerFile};
use crate::weights::{Quantize, WeightLoader, budget};
use crate::{bail, ensure};

const TOKENIZER_CONFIG: &str = "tokenizer_config.json";

/// What a checkpoint's small files and headers say.
struct EncoderFiles {
    config: EncoderConfig,
    tokenizer_config: Value,
    recipe: Recipe,
    tensors: TensorIndex,
}

impl EncoderFiles {
    async fn read(kind: ModelKind, checkpoint: &Checkpoint) -> Result<Self> {
        let config = read_config(checkpoint).await?;
        if kind == ModelKind::Rerank {
            let (known, found) = (EncoderConfig::CROSS_ENCODER_TYPES, config.architecture.as_str());
            let expected = format!("config.json: expected a cross-encoder of type {}", alternatives(known));
            ensure!(known.contains(&found), UnsupportedModel, "{expected}, found {found}");
            ensure!(config.is_cross_encoder, UnsupportedModel, "{expected}, found no classifier with one label");
        }
        let tokenizer_config = read_object(checkpoint, TOKENIZER_CONFIG).await?;
        let recipe = read_recipe(kind, checkpoint, &config, &tokenizer_config).await?;
        let (mut tensors, _) = checkpoint.tensors(Part::MODEL).await?;
        if let HeadSpec::Dense(modules) = &recipe.head {
            for DenseSpec { folder, .. } in modules {
                tensors.include(&format!("{folder}/"), &checkpoint.tensors(Part { folder, ..Part::MODEL }).await?.0);
            }
        }
        Ok(Self { config, tokenizer_config, recipe, tensors })
    }

    fn declare(&self, weights: &mut WeightLoader) -> Result<()> {
        Encoder::new(&self.config, weights)?;
        self.recipe.head.declare(&self.config, weights).map(drop)
    }

    /// With the largest batch.
    fn needs(&self, target: &Target, quantize: Option<Quantize>, max_length: u32) -> Result<Needs> {
        let (mut weights, mut footprint) = (target.weights(&self.tensors, quantize), target.footprint());
        let ending = (&self.recipe.poolings[..], &self.recipe.head);
        let network = EncoderNetwork::declare(&target.runtime, &self.config, ending, &mut weights, max_length)?;
        footprint.add(&|program| network.record(rows_for(BATCH_TOKENS.max(max_length)), program))?;
        let bytes = footprint.bytes().max(weights.peak_bytes());
        Ok(Needs { bytes, least_bytes: bytes, is_bindable: footprint.is_bindable() })
    }
}

impl EmbeddingModel {
    /// `kind` is `Embedding` or `Rerank`, here and below.
    pub async fn load(
        kind: ModelKind,
        checkpoint: &Checkpoint,
        runtime: Lease,
        settings: &LoadSettings,
    ) -> Result<Self> {
        let (files, quantize) = (EncoderFiles::read(kind, checkpoint).await?, settings.quantize);
        budget::check(&runtime, &files.tensors, quantize, 0, &|weights| files.declare(weights))?;
        let EncoderFiles { config, tokenizer_config, mut recipe, tensors } = files;
        if config.is_cross_encoder && kind == ModelKind::Embedding {
            let name = checkpoint.name();
            warn(&format!("Holdfast: {name} is a cross-encoder, whose embeddings mean little. Use loadRerankModel"));
        }
        recipe.max_length = recipe.max_length.min(longest_input(&config, Executor::of(&runtime)?.max_tensor_bytes()));
        let (vocab_size, token_types) = (config.vocab_size, config.token_types);
        let (poolings, head) = (recipe.poolings.clone(), recipe.head.clone());
        let spec = EmbeddingSpec { config, poolings, head, tensors, max_length: recipe.max_length, quantize };
        let engine = Resident::load(runtime, Rc::new(spec), &settings.progress);
        let (engine, tokenizer) = try_join!(engine, read_tokenizer(checkpoint, &tokenizer_config))?;
        let pair = (kind == ModelKind::Rerank).then(|| tokenizer.pair_template()).transpose()?;
        let text = EmbeddingText { name: checkpoint.name().into(), tokenizer, recipe, vocab_size, token_types, pair };
        Ok(Self::new(kind, text, engine))
    }

    /// Reads all that [`load`](Self::load) does, and keeps none of it.
    pub async fn download(kind: ModelKind, checkpoint: &Checkpoint, progress: &Progress) -> Result<()> {
        let files = EncoderFiles::read(kind, checkpoint).await?;
        let weights = budget::measure(&files.tensors, None, &|weights| files.declare(weights))?;
        try_join!(weights.download(progress), read_tokenizer(checkpoint, &files.tokenizer_config)).map(drop)
    }

    /// Reads the configs and the headers alone.
    pub async fn inspect(
        kind: ModelKind,
        checkpoint: &Checkpoint,
        settings: &LoadSettings,
        target: &Target,
    ) -> Result<ModelInfo> {
        let (files, quantize) = (EncoderFiles::read(kind, checkpoint).await?, settings.quantize);
        let weights = budget::measure(&files.tensors, quantize, &|weights| files.declare(weights))?;
        let info = ModelInfo::new(kind, &files.config.architecture, &[weights], checkpoint.is_cached());
        let max_length = files.recipe.max_length.min(longest_input(&files.config, target.max_tensor_bytes()));
        Ok(info.running_on(target, max_length, files.needs(target, quantize, max_length)))
    }
}

async fn read_tokenizer(checkpoint: &Checkpoint, config: &Value) -> Result<Tokenizer> {
    TokenizerFile::read(checkpoint, "tokenizer.json").await?.tokenizer(&TokenizerConfig::from_json(config)?)
}

async fn read_config(checkpoint: &Checkpoint) -> Result<EncoderConfig> {
    if let Some(path) = checkpoint.gguf_file() {
        bail!(UnsupportedModel, "{path}: expected the safetensors of an embedding model, found a GGUF file");
    }
    let json: Value = json::parse("config.json", &checkpoint.read("config.json").await?)?;
    EncoderConfig::read(&Fields::of_file("config.json", &json))
}

async fn read_recipe(
    kind: ModelKind,
    checkpoint: &Checkpoint,
    encoder: &EncoderConfig,
    tokenizer: &Value,
) -> Result<Recipe> {
    let tokenizer = Fields::of_file(TOKENIZER_CONFIG, tokenizer);
    let modules = if kind == ModelKind::Rerank { None } else { checkpoint.read_optional(MODULES).await? };
    let Some(modules) = modules else {
        // A language model's states make no embedding unless it was trained for that, and says how they are pooled.
        let is_decoder = EncoderConfig::DECODER_TYPES.contains(&encoder.architecture.as_str());
        ensure!(
            !is_decoder,
            UnsupportedModel,
            "expected the {MODULES} of sentence-transformers in a {} model, found none",
            encoder.architecture
        );
        // Otherwise sentence-transformers takes the mean, and reads none of its other files.
        let none = Fields::of_file(MODULES, &Value::Null);
        let files = RecipeFiles { transformer: none.clone(), pooling: none.clone(), settings: none, tokenizer };
        let recipe = Recipe::new(encoder, files, false)?;
        return Ok(if kind == ModelKind::Rerank { recipe.for_classifier() } else { recipe });
    };
    let ModuleList { pooling_file, dense, normalizes } =
        ModuleList::new(&json::parse::<Vec<ModuleEntry>>(MODULES, &modules)?)?;
    let (pooling, transformer, settings) = try_join!(
        async { parse_object(&pooling_file, &checkpoint.read(&pooling_file).await?) },
        read_object(checkpoint, TRANSFORMER),
        read_object(checkpoint, SETTINGS),
    )?;
    let files = RecipeFiles {
        transformer: Fields::of_file(TRANSFORMER, &transformer),
        pooling: Fields::of_file(&pooling_file, &pooling),
        settings: Fields::of_file(SETTINGS, &settings),
        tokenizer,
    };
    let mut recipe = Recipe::new(encoder, files, normalizes)?;
    for folder in dense {
        let path = format!("{folder}/config.json");
        let config = parse_object(&path, &checkpoint.read(&path).await?)?;
        let module = DenseSpec::read(&folder, &Fields::of_file(&path, &config), recipe.width())?;
        if let HeadSpec::Dense(modules) = &mut recipe.head {
            modules.push(module);
        }
    }
    Ok(recipe)
}

/// A file that is absent reads as an empty object.
async fn read_object(checkpoint: &Checkpoint, path: &str) -> Result<Value> {
    parse_object(path, checkpoint.read_optional(path).await?.as_deref().unwrap_or(b"{}"))
}

fn parse_object(path: &str, bytes: &[u8]) -> Result<Value> {
    let value: Value = json::parse(path, bytes)?;
    ensure!(value.is_object(), InvalidModel, "{path}: expected an object, found {:.80}", value.to_string());
    Ok(value)
}
