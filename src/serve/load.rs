//! The steps around a load that do not depend on the kind of model.

use super::info::{ModelInfo, Target};
use super::kind::ModelKind;
use super::lease::Lease;
use crate::backend::Executor;
use crate::base::{Code, Result, Signal};
use crate::runtime::{Backend, Runtime, pending};
use crate::source::{Checkpoint, Progress, Scope, Source, SourceOptions, Wanted};
use crate::weights::Quantize;
use crate::{bail, ensure};

/// What every call that reads a checkpoint takes.
pub struct LoadRequest {
    pub source: Source,
    pub source_options: SourceOptions,
    /// Further sources, each by its option. They are fetched as the model is, but a `revision` is the model's alone.
    pub companions: Vec<(&'static str, Source)>,
    pub abort: Signal,
    pub settings: LoadSettings,
}

/// What an app asks of the model itself.
#[derive(Clone, Default)]
pub struct LoadSettings {
    /// The app's. Without one, the model has its own.
    pub runtime: Option<Runtime>,
    /// Of the model's own runtime, like `memory_budget`.
    pub backend: Backend,
    pub memory_budget: Option<u64>,
    pub quantize: Option<Quantize>,
    /// For a language model, like `parallel` and `speculate`.
    pub context_length: Option<u32>,
    pub parallel: Option<u32>,
    pub speculate: Option<bool>,
    /// Set by the [`LoadRequest`], like `source_options`.
    pub companions: Companions,
    pub source_options: SourceOptions,
    pub progress: Progress,
}

impl LoadSettings {
    async fn lease(&self, kind: ModelKind) -> Result<Lease> {
        let (is_shared, is_image) = (self.runtime.is_some(), kind == ModelKind::Image);
        ensure!(
            !is_shared || self.backend != Backend::Cpu,
            InvalidArgument,
            "expected either runtime or backend: 'cpu', found both: a runtime's models run on its GPU"
        );
        let on_cpu = !is_shared && self.backend.is_cpu().await;
        ensure!(
            !(on_cpu && is_image),
            UnsupportedModel,
            "image models need WebGPU on a hardware adapter: the CPU back end would take many minutes for one image"
        );
        Lease::new(self.runtime.clone(), on_cpu, self.memory_budget).await.map_err(|mut error| {
            if error.code == Code::WebGpuUnavailable && !is_image {
                error.message += ". With backend: 'auto' or 'cpu', this model runs without a GPU";
            }
            error
        })
    }

    /// Takes the device that a load would, for as long as it takes to learn its limits.
    async fn target(&self, kind: ModelKind) -> Result<Target> {
        match self.lease(kind).await {
            Ok(runtime) => {
                let available = runtime.ledger().budget().map(|_| runtime.ledger().available());
                Ok(Target::new(Executor::of(&runtime).ok().as_ref(), available))
            }
            Err(error) if error.code == Code::InvalidArgument => Err(error),
            Err(_) => Ok(Target::new(None, self.memory_budget)),
        }
    }
}

/// The checkpoints that options name beside the main one, each by its option.
#[derive(Clone, Default)]
pub struct Companions(Vec<(&'static str, Checkpoint)>);

impl Companions {
    pub fn get(&self, option: &str) -> Option<&Checkpoint> {
        self.0.iter().find(|(name, _)| *name == option).map(|(_, checkpoint)| checkpoint)
    }

    pub fn are_cached(&self) -> bool {
        self.0.iter().all(|(_, checkpoint)| checkpoint.is_cached())
    }
}

impl LoadRequest {
    /// Opens the checkpoint and has `build` make a model of `kind` from it, on a runtime whose device is ready.
    ///
    /// `build` may be called again, as [`Checkpoint::load`] says. If it refuses a checkpoint of another kind, the error
    /// names the function that loads it.
    pub async fn load<T>(
        self,
        kind: ModelKind,
        build: impl AsyncFn(&Checkpoint, Lease, &LoadSettings) -> Result<T>,
    ) -> Result<T> {
        let attempt = async |opened: &[Checkpoint]| {
            let (checkpoint, settings) = (&opened[0], self.settings_with(opened));
            let runtime = settings.lease(kind).await?;
            Executor::when_ready(&runtime).await?;
            match build(checkpoint, runtime, &settings).await {
                Err(mut error) if matches!(error.code, Code::InvalidModel | Code::UnsupportedModel) => {
                    if let Ok(Some(found)) = ModelKind::detect(checkpoint).await
                        && found != kind
                    {
                        error.message += &format!(". This checkpoint is for {}", found.loader());
                    }
                    Err(error)
                }
                outcome => outcome,
            }
        };
        self.abort.race(pending(self.settings.runtime.as_ref(), Checkpoint::load_all(self.wanted(), attempt))).await
    }

    /// Has `fetch` read all that a load would, so that the cache holds it. No GPU is needed.
    pub async fn download(
        self,
        fetch: impl AsyncFn(ModelKind, &Checkpoint, &LoadSettings) -> Result<()>,
    ) -> Result<()> {
        let attempt = async |opened: &[Checkpoint]| {
            fetch(self.detect(&opened[0]).await?, &opened[0], &self.settings_with(opened)).await
        };
        self.abort.race(Checkpoint::download(self.wanted(), attempt)).await
    }

    /// Has `measure` describe the checkpoint as the kind of model that it is. Nothing is stored, and no GPU is needed.
    pub async fn inspect(
        self,
        measure: impl AsyncFn(ModelKind, &Checkpoint, &LoadSettings, &Target) -> Result<ModelInfo>,
    ) -> Result<ModelInfo> {
        let attempt = async |opened: &[Checkpoint]| {
            let kind = self.detect(&opened[0]).await?;
            measure(kind, &opened[0], &self.settings_with(opened), &self.settings.target(kind).await?).await
        };
        self.abort.race(Checkpoint::inspect(self.wanted(), attempt)).await
    }

    /// Of an unknown checkpoint, the reader of language models says what it expected.
    async fn detect(&self, checkpoint: &Checkpoint) -> Result<ModelKind> {
        let kind = ModelKind::detect(checkpoint).await?.unwrap_or(ModelKind::Language);
        if let Some((option, _)) = self.companions.iter().find(|(option, _)| !kind.companions().contains(option)) {
            bail!(InvalidArgument, "{option}: expected a source that has such a part, found a {} model", kind.name());
        }
        Ok(kind)
    }

    /// The main source, and then the companions.
    fn wanted(&self) -> Vec<Wanted> {
        let options = &self.source_options;
        let main = Wanted { source: self.source.clone(), options: options.clone(), label: String::new() };
        let companion = |(option, source): &(&str, Source)| {
            // A PEFT folder is whole by itself, with a config beside its tensors.
            let scope = if *option == "adapter" { Scope::Model } else { Scope::Tensors };
            let options = SourceOptions { revision: None, scope, ..options.clone() };
            Wanted { source: source.clone(), options, label: option.to_string() }
        };
        [main].into_iter().chain(self.companions.iter().map(companion)).collect()
    }

    fn settings_with(&self, opened: &[Checkpoint]) -> LoadSettings {
        let named = self.companions.iter().map(|(option, _)| *option).zip(opened[1..].iter().cloned());
        let source_options = self.source_options.clone();
        LoadSettings { companions: Companions(named.collect()), source_options, ..self.settings.clone() }
    }
}
