//! From a checkpoint to an embedding model that answers requests.

use futures::try_join;
use serde_json::Value;

use super::engine::EncoderEngine;
use super::model::{EmbeddingModel, EmbeddingText};
use super::recipe::{MODULES, ModuleEntry, ModuleList, Recipe, RecipeFiles, SETTINGS, TRANSFORMER};
use super::session::EmbeddingSpec;
use crate::base::fields::Fields;
use crate::base::{Result, json};
use crate::ensure;
use crate::language::measure::ModelInfo;
use crate::models::encoder::{Encoder, EncoderConfig};
use crate::runtime::Runtime;
use crate::serve::Lease;
use crate::source::{Checkpoint, Part, Progress};
use crate::text::{Tokenizer, TokenizerConfig};
use crate::weights::{Quantize, budget};

const TOKENIZER_CONFIG: &str = "tokenizer_config.json";

#[derive(Clone, Default)]
pub struct EmbeddingOptions {
    pub runtime: Option<Runtime>,
    pub quantize: Option<Quantize>,
}

pub async fn load_embedding_model(
    checkpoint: Checkpoint,
    options: EmbeddingOptions,
    progress: &Progress,
) -> Result<EmbeddingModel> {
    let runtime = Lease::new(options.runtime).await?;
    let json: Value = json::parse("config.json", &checkpoint.read("config.json").await?)?;
    let config = EncoderConfig::read(&Fields::of_file("config.json", &json))?;
    let tokenizer_config = read_object(&checkpoint, TOKENIZER_CONFIG).await?;
    let recipe = read_recipe(&checkpoint, &config, &tokenizer_config).await?;
    let (vocab_size, max_length) = (config.vocab_size, recipe.max_length);
    let engine = async {
        let tensors = checkpoint.tensors(Part::MODEL).await?.0;
        budget::check(&runtime, &tensors, options.quantize, 0, &|weights| Encoder::new(&config, weights).map(drop))?;
        EncoderEngine::load(
            runtime,
            EmbeddingSpec { config, tensors, max_length, quantize: options.quantize },
            progress,
        )
        .await
    };
    let tokenizer = async {
        Tokenizer::from_json(&checkpoint.read("tokenizer.json").await?, &TokenizerConfig::from_json(&tokenizer_config)?)
    };
    let (engine, tokenizer) = try_join!(engine, tokenizer)?;
    Ok(EmbeddingModel::new(EmbeddingText { name: checkpoint.name().into(), tokenizer, recipe, vocab_size }, engine))
}

/// Reads the config and the headers alone, and needs no GPU. Gives nothing for a checkpoint that is no encoder.
pub async fn inspect_embedding_model(checkpoint: &Checkpoint, quantize: Option<Quantize>) -> Result<Option<ModelInfo>> {
    let json = read_object(checkpoint, "config.json").await?;
    let config = &Fields::of_file("config.json", &json);
    if !EncoderConfig::describes(config) {
        return Ok(None);
    }
    let (config, tensors) = (EncoderConfig::read(config)?, checkpoint.tensors(Part::MODEL).await?.0);
    let weights = budget::measure(&tensors, quantize, &|weights| Encoder::new(&config, weights).map(drop))?;
    Ok(Some(ModelInfo::new(&config.architecture, &weights, checkpoint.is_cached())))
}

async fn read_recipe(checkpoint: &Checkpoint, encoder: &EncoderConfig, tokenizer: &Value) -> Result<Recipe> {
    let tokenizer = Fields::of_file(TOKENIZER_CONFIG, tokenizer);
    let Some(modules) = checkpoint.read_optional(MODULES).await? else {
        // sentence-transformers then takes the mean, and reads none of its other files.
        let none = Fields::of_file(MODULES, &Value::Null);
        return Recipe::new(
            encoder,
            RecipeFiles { transformer: none.clone(), pooling: none.clone(), settings: none, tokenizer },
            false,
        );
    };
    let ModuleList { pooling_file, normalizes } =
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
    Recipe::new(encoder, files, normalizes)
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
