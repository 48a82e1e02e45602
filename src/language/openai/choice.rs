//! Turns the tokens of one choice into text, and decides where it ends.

use std::rc::Rc;

use super::prompt::Prompt;
use super::reasoning::ReasoningSplitter;
use super::request::CompletionRequest;
use super::stop::StopFilter;
use super::tools::{CallParser, CallPiece, ParsedReply};
use crate::language::engine::Sampled;
use crate::language::model_text::ModelText;
use crate::text::Detokenizer;

/// A piece of a choice, or all of it.
#[derive(Default)]
pub struct Delta {
    pub reasoning: String,
    pub content: String,
    pub calls: Vec<CallPiece>,
    /// Empty unless log probabilities were asked for. With each token, where its text begins, in UTF-16 units.
    pub tokens: Vec<(Sampled, usize)>,
    pub finish_reason: Option<&'static str>,
}

impl Delta {
    pub fn is_empty(&self) -> bool {
        self.reasoning.is_empty()
            && self.content.is_empty()
            && self.calls.is_empty()
            && self.tokens.is_empty()
            && self.finish_reason.is_none()
    }

    pub fn append(&mut self, next: Self) {
        self.reasoning += &next.reasoning;
        self.content += &next.content;
        next.calls.into_iter().for_each(|piece| piece.join(&mut self.calls));
        self.tokens.extend(next.tokens);
        self.finish_reason = next.finish_reason;
    }
}

/// Tokens pass through the detokenizer, the reasoning splitter, the call parser and, for what is left, the stop strings.
pub struct Choice {
    model: Rc<ModelText>,
    request: Rc<CompletionRequest>,
    detokenizer: Detokenizer,
    splitter: ReasoningSplitter,
    calls: Option<CallParser>,
    stops: StopFilter,
    offset: usize,
    saw_end_token: bool,
    /// The end token counts.
    pub token_count: u32,
    /// The tags count.
    pub reasoning_tokens: u32,
}

impl Choice {
    pub fn new(model: Rc<ModelText>, request: Rc<CompletionRequest>, prompt: &Prompt) -> Self {
        let detokenizer = if prompt.is_continued { Detokenizer::default() } else { model.tokenizer.start_text() };
        let (splitter, stops) = (
            ReasoningSplitter::new(model.reasoning.unwrap_or_default(), prompt.phase),
            StopFilter::new(request.stops.clone()),
        );
        let (is_json, enforced) = (request.format.is_some(), request.grammar.is_some());
        let calls =
            request.tools.clone().map(|tools| CallParser::new(tools, model.convention().format, is_json, enforced));
        Self {
            model,
            request,
            detokenizer,
            splitter,
            calls,
            stops,
            offset: 0,
            saw_end_token: false,
            token_count: 0,
            reasoning_tokens: 0,
        }
    }

    pub fn stopped(&self) -> bool {
        self.saw_end_token || self.stops.stopped() || self.calls.as_ref().is_some_and(CallParser::is_done)
    }

    /// Ends the choice as an end token would.
    pub fn end(&mut self) {
        self.saw_end_token = true;
    }

    pub fn push(&mut self, sampled: Sampled) -> Delta {
        self.token_count += 1;
        if !self.request.ignore_eos && self.model.end_tokens.contains(&sampled.token) {
            self.saw_end_token = true;
            return Delta::default();
        }
        let text = self.text(sampled.token);
        let tokens = self.request.sampling.logprobs.map(|_| (sampled, self.offset)).into_iter().collect();
        self.offset += text.encode_utf16().count();
        let (was_reasoning, split) = (self.splitter.is_reasoning(), self.splitter.push(&text));
        // Reasoning opens a reply, so all before this token belongs to it.
        if was_reasoning || self.splitter.is_reasoning() {
            self.reasoning_tokens = self.token_count;
        }
        let ParsedReply { text, calls } = match &mut self.calls {
            Some(parser) => parser.push(&split.answer),
            None => ParsedReply { text: split.answer, calls: Vec::new() },
        };
        Delta { reasoning: split.reasoning, content: self.stops.push(&text), calls, tokens, finish_reason: None }
    }

    /// Special tokens are not text, but the tags must reach those that read them, and one that is a stop string must stop.
    fn text(&mut self, token: u32) -> String {
        let bytes = self.model.tokenizer.token_bytes(token);
        let reads_tags = self.calls.is_some() || self.request.grammar.is_some();
        if !self.model.tokenizer.is_special(token)
            || self.splitter.expects(bytes)
            || (reads_tags && ModelText::is_tag(bytes))
        {
            return self.detokenizer.push(bytes);
        }
        self.saw_end_token = self.request.stops.iter().any(|stop| stop.as_bytes() == bytes);
        String::new()
    }

    /// The text that was held back, and why the choice ended.
    pub fn finish(&mut self) -> Delta {
        let split = self.splitter.finish(&self.detokenizer.finish());
        let ParsedReply { text, calls } = match &mut self.calls {
            Some(parser) => parser.finish(&split.answer),
            None => ParsedReply { text: split.answer, calls: Vec::new() },
        };
        let content = self.stops.push(&text) + &self.stops.finish();
        let finish_reason = Some(match self.stopped() {
            true if self.calls.as_ref().is_some_and(CallParser::has_calls) => "tool_calls",
            true => "stop",
            false => "length",
        });
        Delta { reasoning: split.reasoning, content, calls, tokens: Vec::new(), finish_reason }
    }
}
