//! From a checkpoint to an embedding model that answers requests.

use std::rc::Rc;

use futures::try_join;
use serde_json::Value;

use super::model::{EmbeddingModel, EmbeddingText};
use super::recipe::{MODULES, ModuleEntry, ModuleList, Recipe, RecipeFiles, SETTINGS, TRANSFORMER};
use super::session::EmbeddingSpec;
use crate::base::fields::Fields;
use crate::base::{Result, json};
use crate::models::encoder::{Encoder, EncoderConfig};
use crate::serve::{Lease, LoadSettings, ModelInfo, Resident};
use crate::source::{Checkpoint, Part, Progress};
use crate::text::{Tokenizer, TokenizerConfig, TokenizerFile};
use crate::weights::{Quantize, budget};
use crate::{bail, ensure};

const TOKENIZER_CONFIG: &str = "tokenizer_config.json";

impl EmbeddingModel {
    pub async fn load(checkpoint: &Checkpoint, runtime: Lease, settings: &LoadSettings) -> Result<Self> {
        let (config, quantize) = (read_config(checkpoint).await?, settings.quantize);
        let tokenizer_config = read_object(checkpoint, TOKENIZER_CONFIG).await?;
        let recipe = read_recipe(checkpoint, &config, &tokenizer_config).await?;
        let (vocab_size, max_length) = (config.vocab_size, recipe.max_length);
        let engine = async {
            let (tensors, _) = checkpoint.tensors(Part::MODEL).await?;
            budget::check(&runtime, &tensors, quantize, 0, &|weights| Encoder::new(&config, weights).map(drop))?;
            Resident::load(
                runtime,
                Rc::new(EmbeddingSpec { config, tensors, max_length, quantize }),
                &settings.progress,
            )
            .await
        };
        let (engine, tokenizer) = try_join!(engine, read_tokenizer(checkpoint, &tokenizer_config))?;
        Ok(Self::new(EmbeddingText { name: checkpoint.name().into(), tokenizer, recipe, vocab_size }, engine))
    }

    /// Reads all that [`load`](Self::load) does, and keeps none of it.
    pub async fn download(checkpoint: &Checkpoint, progress: &Progress) -> Result<()> {
        let (config, tokenizer_config) =
            (read_config(checkpoint).await?, read_object(checkpoint, TOKENIZER_CONFIG).await?);
        read_recipe(checkpoint, &config, &tokenizer_config).await?;
        let (tensors, _) = checkpoint.tensors(Part::MODEL).await?;
        let weights = budget::measure(&tensors, None, &|weights| Encoder::new(&config, weights).map(drop))?;
        try_join!(weights.download(progress), read_tokenizer(checkpoint, &tokenizer_config)).map(drop)
    }

    /// Reads the config and the headers alone.
    pub async fn inspect(checkpoint: &Checkpoint, quantize: Option<Quantize>) -> Result<ModelInfo> {
        let (config, (tensors, _)) = (read_config(checkpoint).await?, checkpoint.tensors(Part::MODEL).await?);
        let weights = budget::measure(&tensors, quantize, &|weights| Encoder::new(&config, weights).map(drop))?;
        Ok(ModelInfo::new(&config.architecture, &[weights], checkpoint.is_cached()))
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
