//! Runs an encoder on the GPU, and outlives the loss of its device.

use super::session::{EmbeddingSession, EmbeddingSpec, Pool};
use crate::backend::Executor;
use crate::base::Result;
use crate::runtime::Retries;
use crate::serve::Lease;
use crate::source::Progress;

pub struct EncoderEngine {
    spec: EmbeddingSpec,
    /// Absent after a loss, until the weights are on the next device.
    session: Option<EmbeddingSession>,
    runtime: Lease,
}

impl EncoderEngine {
    pub async fn load(runtime: Lease, spec: EmbeddingSpec, progress: &Progress) -> Result<Self> {
        let mut engine = Self { spec, session: None, runtime };
        engine.run(&[], &<[f32]>::to_vec, progress).await?;
        Ok(engine)
    }

    /// What `pool` makes of each input's states.
    pub async fn embed(&mut self, inputs: &[Vec<u32>], pool: Pool<'_>) -> Result<Vec<Vec<f32>>> {
        self.run(inputs, pool, &Progress::default()).await
    }

    /// After a loss it goes on with the inputs that have no embedding yet.
    async fn run(&mut self, inputs: &[Vec<u32>], pool: Pool<'_>, progress: &Progress) -> Result<Vec<Vec<f32>>> {
        let (mut embeddings, mut retries) = (Vec::new(), Retries::default());
        loop {
            let done = embeddings.len();
            let attempt = async {
                let executor = Executor::when_ready(&self.runtime).await?;
                let session = match self.session.take().filter(|session| session.executor() == executor) {
                    Some(session) => session,
                    None => Box::pin(EmbeddingSession::load(&self.runtime, &self.spec, progress)).await?,
                };
                self.session.insert(session).run(&inputs[done..], pool, &mut embeddings).await
            };
            let Err(error) = attempt.await else { return Ok(embeddings) };
            if embeddings.len() > done {
                retries.progressed();
            }
            retries.after(&self.runtime, error).await?;
        }
    }
}
