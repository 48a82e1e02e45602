//! Carries the engine's tokens through a choice into the response.

use std::cell::RefCell;
use std::rc::Rc;

use super::choice::Choice;
use super::guide::Guide;
use super::response::CompletionResponse;
use crate::base::{Result, Signal};
use crate::error;
use crate::language::engine::{Branch, Sampled, TokenListener};

pub struct ChoiceWriter {
    pub index: usize,
    pub choice: Choice,
    pub guide: Option<Guide>,
    /// A forced token then goes through the sampler like any other, for its log probability.
    pub wants_logprobs: bool,
    pub response: Rc<RefCell<CompletionResponse>>,
    /// The engine hears of an abort only once the request's task has run, and may have more tokens before that.
    pub abort: Signal,
}

impl TokenListener for ChoiceWriter {
    fn accept(&mut self, sampled: Sampled) -> Result<bool> {
        self.abort.check()?;
        let token = sampled.token;
        self.response.borrow_mut().write(self.index, self.choice.push(sampled))?;
        if let Some(guide) = self.guide.as_mut().filter(|_| !self.choice.stopped())
            && guide.accept(token)?
        {
            self.choice.end();
        }
        Ok(!self.choice.stopped())
    }

    fn forced(&mut self) -> Result<Option<u32>> {
        self.guide.as_mut().filter(|_| !self.wants_logprobs).map_or(Ok(None), Guide::forced)
    }

    fn mask(&mut self) -> Result<Vec<u32>> {
        self.guide.as_mut().map_or(Ok(Vec::new()), Guide::mask)
    }

    fn branch(&mut self) -> Result<Box<dyn Branch>> {
        let guide = self.guide.as_mut().ok_or_else(|| error!(Internal, "a reply without a grammar has no branch"))?;
        Ok(Box::new(guide.fork()?))
    }

    fn finish(&mut self) -> Result<()> {
        self.abort.check()?;
        let mut response = self.response.borrow_mut();
        response.usage.completion_tokens += u64::from(self.choice.token_count);
        response.usage.reasoning_tokens += u64::from(self.choice.reasoning_tokens);
        response.write(self.index, self.choice.finish())
    }
}
