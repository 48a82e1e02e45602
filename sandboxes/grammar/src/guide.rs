//! Follows texts through their grammars.

use std::sync::Arc;

use anyhow::{Result, ensure};
use llguidance::api::TopLevelGrammar;
use llguidance::earley::SlicedBiasComputer;
use llguidance::toktrie::{ApproximateTokEnv, InferenceCapabilities, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

/// What all texts over one vocabulary share.
pub struct Vocabulary(ParserFactory);

/// Follows one text.
#[derive(Clone)]
pub struct Guide {
    tokens: TokEnv,
    /// One for each grammar that the text still fits. As branches of one grammar they would share a lexer, which
    /// takes the longest match and so can cut one branch off for the sake of another.
    matchers: Vec<Matcher>,
}

impl Vocabulary {
    /// An empty token is never allowed, but for the last, which stands for the end of the text.
    pub fn new(tokens: &[Vec<u8>]) -> Result<Self> {
        let size = tokens.len() as u32;
        let trie = TokTrie::from(&TokRxInfo::new(size, size - 1), tokens);
        let vocabulary: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory =
            ParserFactory::new(&vocabulary, InferenceCapabilities::default(), &SlicedBiasComputer::general_slices())?;
        let limits = factory.quiet().limits_mut();
        limits.verbose_errors = false;
        // These would end a reply in its middle, at an object with many optional properties. The fuel bounds the work.
        (limits.max_items_in_row, limits.step_max_items) = (1 << 30, 1 << 30);
        Ok(Self(factory))
    }

    pub fn check(grammar: &str) -> Result<()> {
        let bytes: Vec<_> = (0..0xff).map(|byte| vec![byte]).chain([Vec::new()]).collect();
        Self::new(&bytes)?.begin(vec![grammar.into()])?.mask().map(drop)
    }

    pub fn begin(&self, grammars: Vec<String>) -> Result<Guide> {
        let mut matchers = Vec::new();
        for grammar in grammars {
            matchers.push(Matcher::new(Ok(self.0.create_parser(TopLevelGrammar::from_lark(grammar))?)));
        }
        Ok(Guide { tokens: self.0.tok_env().clone(), matchers })
    }
}

impl Guide {
    /// The bytes that have to come next. While several grammars fit, it does not say.
    pub fn forced(&mut self) -> Vec<u8> {
        if let [only] = &mut self.matchers[..] { only.compute_ff_bytes() } else { Vec::new() }
    }

    pub fn mask(&mut self) -> Result<Vec<u32>> {
        let mut allowed = self.tokens.tok_trie().alloc_token_set();
        for matcher in &mut self.matchers {
            allowed.or(&matcher.compute_mask_or_eos()?);
        }
        ensure!(!allowed.is_zero(), "no token can continue the text");
        Ok(allowed.as_slice().to_vec())
    }

    /// Returns whether nothing more can follow.
    pub fn accept(&mut self, token: u32) -> Result<bool> {
        let mut fitting = Vec::new();
        let is_alone = self.matchers.len() == 1;
        for mut matcher in self.matchers.drain(..) {
            if is_alone || (!matcher.is_stopped() && matcher.validate_tokens(&[token])? == 1) {
                matcher.consume_token(token)?;
                fitting.push(matcher);
            }
        }
        self.matchers = fitting;
        ensure!(!self.matchers.is_empty(), "token {token} does not continue the text");
        Ok(self.matchers.iter().all(Matcher::is_stopped))
    }
}
