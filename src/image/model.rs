//! Answers requests for images, one at a time and in order.

use std::rc::Rc;

use super::job::{ImageCall, ImageJob};
use super::prompt::PromptReader;
use super::rehearsal;
use super::request::{ImageRequest, MAX_TEXT_TOKENS};
use super::session::ImageSession;
use super::spec::ImageSpec;
use crate::base::{Result, Signal};
use crate::ensure;
use crate::media::Bitmap;
use crate::serve::{Host, Lease, LoadSettings, ModelInfo, ModelKind, Resident, Target, Task};
use crate::source::Checkpoint;

pub struct Image {
    pub bitmap: Bitmap,
    pub seed: u64,
}

pub struct ImageModel {
    spec: Rc<ImageSpec>,
    prompts: Rc<PromptReader>,
    host: Host<Resident<ImageSession>>,
}

impl ImageModel {
    pub async fn load(checkpoint: &Checkpoint, runtime: Lease, settings: &LoadSettings) -> Result<Self> {
        let spec = Rc::new(ImageSpec::read(checkpoint, settings).await?);
        spec.check_budget(&runtime)?;
        let prompts = Rc::new(PromptReader::read(checkpoint, spec.text.vocab_size).await?);
        let engine = Resident::load(runtime, spec.clone(), &settings.progress).await?;
        Ok(Self { spec, prompts, host: Host::new(ModelKind::Image, engine) })
    }

    /// Reads all that [`load`](Self::load) does, and keeps none of it.
    pub async fn download(checkpoint: &Checkpoint, settings: &LoadSettings) -> Result<()> {
        let spec = ImageSpec::read(checkpoint, settings).await?;
        PromptReader::read(checkpoint, spec.text.vocab_size).await?;
        for (weights, progress) in spec.measure()?.into_iter().zip(spec.share_progress(&settings.progress)?) {
            weights.download(&progress).await?;
        }
        Ok(())
    }

    /// Reads the configs and the headers alone.
    pub async fn inspect(checkpoint: &Checkpoint, settings: &LoadSettings, target: &Target) -> Result<ModelInfo> {
        let spec = ImageSpec::read(checkpoint, settings).await?;
        let info = spec.describe(checkpoint.is_cached() && settings.companions.are_cached())?;
        Ok(info.running_on(target, MAX_TEXT_TOKENS, rehearsal::needs(&spec, target)))
    }

    /// Checks a request and gives it a place in line.
    pub fn submit(&self, call: ImageCall, abort: &Signal) -> Result<Task<Image>> {
        self.host.submit(abort, |mut ticket| {
            let request = ImageRequest::read(&call.body, self.spec.rules, call.init.is_some(), call.random_seed)?;
            let needs_init = call.mask.is_some() && call.init.is_none();
            ensure!(!needs_init, InvalidArgument, "mask: expected init, the picture that it is laid over, found none");
            let (spec, prompts) = (self.spec.clone(), self.prompts.clone());
            Ok(Box::pin(async move {
                let mut job = ImageJob::prepare(&spec, &prompts, &request, call).await?;
                let steps_done = |job: &ImageJob| job.steps_left().start;
                let rgba =
                    ticket.turn().await.run(&mut job, steps_done, async |session, job| session.run(job).await).await?;
                let size = job.layout.output.map(|side| side * spec.rules.token_side);
                Ok(Image { bitmap: Bitmap { size, rgba }, seed: request.seed })
            }))
        })
    }
}
