//! Separates a thinking model's reasoning from its answer, as the text streams.

use std::mem::take;

use super::stop::partial_match;

/// What a model writes around its reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReasoningTags {
    pub open: &'static str,
    pub close: &'static str,
}

impl ReasoningTags {
    /// The usual ones, Gemma 4's and Ministral's.
    pub const ALL: [Self; 3] = [
        Self { open: "<think>", close: "</think>" },
        Self { open: "<|channel>thought", close: "<channel|>" },
        Self { open: "[THINK]", close: "[/THINK]" },
    ];

    /// Whether a token is one of these tags, or the marked start of one.
    pub fn has(self, token: &[u8]) -> bool {
        [self.open.trim_end_matches(char::is_alphabetic), self.close].iter().any(|tag| tag.as_bytes() == token)
    }
}

impl Default for ReasoningTags {
    fn default() -> Self {
        Self::ALL[0]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The reply may yet open with the tag.
    Undecided,
    ReasoningStart,
    Reasoning,
    AnswerStart,
    Answer,
}

#[derive(Debug, Default, PartialEq)]
pub struct Split {
    pub reasoning: String,
    pub answer: String,
}

/// Drops the tags and the white space around them. Only a tag at the start of the reply opens reasoning.
pub struct ReasoningSplitter {
    tags: ReasoningTags,
    phase: Phase,
    held: String,
}

impl ReasoningSplitter {
    pub fn new(tags: ReasoningTags, phase: Phase) -> Self {
        Self { tags, phase, held: String::new() }
    }

    /// Whether a token is a tag that would still be read as one.
    pub fn expects(&self, token: &[u8]) -> bool {
        !matches!(self.phase, Phase::AnswerStart | Phase::Answer) && self.tags.has(token)
    }

    pub fn is_reasoning(&self) -> bool {
        matches!(self.phase, Phase::ReasoningStart | Phase::Reasoning)
    }

    pub fn push(&mut self, piece: &str) -> Split {
        self.held += piece;
        let mut split = Split::default();
        while let Some(next) = self.advance(&mut split) {
            self.phase = next;
        }
        split
    }

    /// Pushes the last piece, and gives up what was held back.
    pub fn finish(&mut self, piece: &str) -> Split {
        let mut split = self.push(piece);
        match self.phase {
            Phase::Reasoning => split.reasoning += take(&mut self.held).trim_end(),
            _ => split.answer += &take(&mut self.held),
        }
        split
    }

    /// Moves what is certain to `split`, and returns the next phase if this one is over.
    fn advance(&mut self, split: &mut Split) -> Option<Phase> {
        let ReasoningTags { open, close } = self.tags;
        match self.phase {
            Phase::Undecided => {
                let start = self.held.trim_start();
                let Some(rest) = start.strip_prefix(open) else {
                    return (!open.starts_with(start)).then_some(Phase::Answer);
                };
                self.held = rest.into();
                Some(Phase::ReasoningStart)
            }
            Phase::ReasoningStart => self.skip_space().then_some(Phase::Reasoning),
            Phase::Reasoning => {
                if let Some((reasoning, rest)) = self.held.split_once(close) {
                    split.reasoning += reasoning.trim_end();
                    self.held = rest.into();
                    return Some(Phase::AnswerStart);
                }
                let certain = self.held[..partial_match(&self.held, close)].trim_end().len();
                split.reasoning.extend(self.held.drain(..certain));
                None
            }
            Phase::AnswerStart => self.skip_space().then_some(Phase::Answer),
            Phase::Answer => {
                split.answer += &take(&mut self.held);
                None
            }
        }
    }

    /// Returns whether any text is left.
    fn skip_space(&mut self) -> bool {
        self.held = self.held.trim_start().into();
        !self.held.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reference(ReasoningTags { open, close }: ReasoningTags, text: &str) -> Split {
        let Some(rest) = text.trim_start().strip_prefix(open) else {
            return Split { reasoning: String::new(), answer: text.into() };
        };
        let (reasoning, answer) = rest.split_once(close).unwrap_or((rest, ""));
        Split { reasoning: reasoning.trim().into(), answer: answer.trim_start().into() }
    }

    #[test]
    fn the_result_does_not_depend_on_the_pieces() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let tags = random.choice(ReasoningTags::ALL).unwrap();
            let words = [tags.open, tags.open, tags.close, "\n", " ", "é", "<", &tags.close[..4], &tags.close[4..]];
            let text: String = (0..random.usize(..9)).map(|_| words[random.usize(..words.len())]).collect();
            let letters: Vec<char> = text.chars().collect();
            let mut splitter = ReasoningSplitter::new(tags, Phase::Undecided);
            let mut splits: Vec<_> =
                letters.chunks(random.usize(1..12)).map(|piece| splitter.push(&String::from_iter(piece))).collect();
            splits.push(splitter.finish(""));
            let (reasoning, answer) = splits.into_iter().map(|split| (split.reasoning, split.answer)).unzip();
            assert_eq!(Split { reasoning, answer }, reference(tags, &text), "{text:?}");
        }
    }
}
