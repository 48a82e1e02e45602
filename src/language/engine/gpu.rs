//! The [`Engine`] that runs a decoder on the GPU, and outlives the loss of its device.

use super::network::LanguageSpec;
use super::session::{Generation, LanguageSession};
use super::{Engine, GenerationJob, TokenListener};
use crate::backend::Executor;
use crate::base::Result;
use crate::runtime::Retries;
use crate::serve::Lease;
use crate::source::Progress;

pub struct GpuEngine {
    spec: LanguageSpec,
    /// Absent after a loss, until the weights are on the next device.
    session: Option<LanguageSession>,
    runtime: Lease,
}

impl GpuEngine {
    pub async fn load(runtime: Lease, spec: LanguageSpec, progress: &Progress) -> Result<Self> {
        let mut engine = Self { spec, session: None, runtime };
        let mut retries = Retries::default();
        while let Err(error) = engine.session(progress).await {
            retries.after(&engine.runtime, error).await?;
        }
        Ok(engine)
    }

    /// The session on the runtime's present device, which is loaded if there is none.
    async fn session(&mut self, progress: &Progress) -> Result<&mut LanguageSession> {
        let executor = Executor::when_ready(&self.runtime).await?;
        let kept = self.session.take().filter(|session| session.executor() == executor);
        let session = match kept {
            Some(session) => session,
            None => LanguageSession::load(&self.runtime, &self.spec, progress).await?,
        };
        Ok(self.session.insert(session))
    }
}

impl Engine for GpuEngine {
    fn context_length(&self) -> u32 {
        self.spec.context_length
    }

    fn vocab_size(&self) -> u32 {
        self.spec.config.vocab_size
    }

    async fn generate(&mut self, job: GenerationJob<'_>, listener: &mut dyn TokenListener) -> Result<u32> {
        let mut reply = Generation::new(job);
        let mut retries = Retries::default();
        loop {
            let before = reply.generated();
            let attempt = async { self.session(&Progress::default()).await?.run(&mut reply, listener).await };
            let Err(error) = attempt.await else { return Ok(reply.reused()) };
            if reply.generated() > before {
                retries.progressed();
            }
            retries.after(&self.runtime, error).await?;
        }
    }
}
