//! Separates a thinking model's reasoning from its answer, as the text streams.

use std::mem::take;

use super::stop::partial_match;

pub const OPEN: &str = "<think>";
pub const CLOSE: &str = "</think>";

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
    phase: Phase,
    held: String,
}

impl ReasoningSplitter {
    pub fn new(phase: Phase) -> Self {
        Self { phase, held: String::new() }
    }

    /// Whether a tag would still be read as one.
    pub fn expects_tags(&self) -> bool {
        !matches!(self.phase, Phase::AnswerStart | Phase::Answer)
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
        match self.phase {
            Phase::Undecided => {
                let start = self.held.trim_start();
                let Some(rest) = start.strip_prefix(OPEN) else {
                    return (!OPEN.starts_with(start)).then_some(Phase::Answer);
                };
                self.held = rest.into();
                Some(Phase::ReasoningStart)
            }
            Phase::ReasoningStart => self.skip_space().then_some(Phase::Reasoning),
            Phase::Reasoning => {
                if let Some((reasoning, rest)) = self.held.split_once(CLOSE) {
                    split.reasoning += reasoning.trim_end();
                    self.held = rest.into();
                    return Some(Phase::AnswerStart);
                }
                let certain = self.held[..partial_match(&self.held, CLOSE)].trim_end().len();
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

    fn reference(text: &str) -> Split {
        let Some(rest) = text.trim_start().strip_prefix(OPEN) else {
            return Split { reasoning: String::new(), answer: text.into() };
        };
        let (reasoning, answer) = rest.split_once(CLOSE).unwrap_or((rest, ""));
        Split { reasoning: reasoning.trim().into(), answer: answer.trim_start().into() }
    }

    #[test]
    fn the_result_does_not_depend_on_the_pieces() {
        let mut random = fastrand::Rng::with_seed(3);
        let words = [OPEN, OPEN, CLOSE, "\n", " ", "é", "<", "</th", "ink>"];
        for _ in 0..5000 {
            let text: String = (0..random.usize(..9)).map(|_| words[random.usize(..words.len())]).collect();
            let letters: Vec<char> = text.chars().collect();
            let mut splitter = ReasoningSplitter::new(Phase::Undecided);
            let mut splits: Vec<_> =
                letters.chunks(random.usize(1..12)).map(|piece| splitter.push(&String::from_iter(piece))).collect();
            splits.push(splitter.finish(""));
            let (reasoning, answer) = splits.into_iter().map(|split| (split.reasoning, split.answer)).unzip();
            assert_eq!(Split { reasoning, answer }, reference(&text), "{text:?}");
        }
    }
}
