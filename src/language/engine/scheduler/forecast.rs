//! Guesses the next tokens of a reply with a grammar, so that their masks can be computed before they are drawn.
//!
//! Where readbacks are slow, each token that waits for its mask costs a tenth of a second. A row can run without one,
//! but is wasted if the model draws what the grammar forbids. The punctuation of JSON repeats, and so can be guessed.

use crate::language::engine::Branch;
use crate::language::engine::mask::{allowed_tokens, allows};

/// The most tokens that are guessed at a time.
const MAX_GUESSES: usize = 32;
/// How much of the reply is searched.
const MEMORY_TOKENS: usize = 512;

pub struct Guess {
    pub token: u32,
    /// For the token after it.
    pub mask: Vec<u32>,
}

/// How `reply` will probably go on, from the `mask` of its next token. A failure only ends the guesses: if the reply
/// does come that way, it meets the failure itself.
pub fn forecast(reply: &[u32], mask: &[u32], branch: &mut dyn Branch) -> Vec<Guess> {
    let (mut text, mut guesses) = (reply[reply.len().saturating_sub(MEMORY_TOKENS)..].to_vec(), Vec::<Guess>::new());
    while guesses.len() < MAX_GUESSES
        && let Some(token) = predict(&text, guesses.last().map_or(mask, |last| &last.mask))
        && let Ok(true) = branch.advance(token)
        && let Ok(mask) = branch.mask()
    {
        text.push(token);
        guesses.push(Guess { token, mask });
    }
    guesses
}

/// The only token that `mask` allows, or else the allowed one that followed the same two tokens before, or the same one.
/// Where the last two such places disagree, as within values, the model is left to itself.
fn predict(text: &[u32], mask: &[u32]) -> Option<u32> {
    let mut allowed = allowed_tokens(mask);
    if let (Some(only), None) = (allowed.next(), allowed.next()) {
        return Some(only);
    }
    let (latest, earlier) = [2, 1].into_iter().find_map(|length| {
        let places = text.windows(length + 1).rev().filter(|run| text.ends_with(&run[..length]));
        let mut followers = places.map(|run| run[length]).filter(|&token| allows(mask, token));
        Some((followers.next()?, followers.next()))
    })?;
    earlier.is_none_or(|earlier| earlier == latest).then_some(latest)
}
