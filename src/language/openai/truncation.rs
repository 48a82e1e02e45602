//! `truncation: 'auto'`: drops a chat's oldest turns until it leaves room for its reply.

use super::chat::Chat;
use super::messages::text_bytes;
use super::prompt::{self, Prompt};
use super::request::Limits;
use crate::base::pause::Pause;
use crate::base::{Code, Result};
use crate::vision::ChatPictures;

/// Without `max_tokens`, a reply gets one part in this many of the context, up to `MAX_DEFAULT_ROOM` tokens.
const DEFAULT_SHARE: u32 = 4;
const MAX_DEFAULT_ROOM: u32 = 1024;
/// For the first guess: what a token spells, and what a template writes around a message.
const BYTES_PER_TOKEN: usize = 4;
const MESSAGE_BYTES: usize = 16;

/// The prompt with the most turns that leave room for `max_tokens`, or else the one with the last turn alone.
///
/// Only the template can tell what some turns cost, so they are tried: first as many as their length suggests, then
/// twice as many while that fits, and then by bisection. The cost follows the context, and not the chat's length.
pub async fn fit(
    chat: &Chat<'_>,
    limits: Limits,
    max_tokens: Option<u32>,
    pictures: &mut ChatPictures,
) -> Result<Prompt> {
    let room = max_tokens.unwrap_or((limits.context_length / DEFAULT_SHARE).clamp(1, MAX_DEFAULT_ROOM));
    let tight = Limits { max_prompt: limits.context_length.saturating_sub(room), ..limits };
    let starts = turn_starts(chat);
    let with_last = |turns: usize| chat.starting_at(starts[starts.len() - turns]);

    let (mut bytes, mut pause) = (0, Pause::start());
    let likely = chat.messages.iter().rev().take_while(|message| {
        bytes += MESSAGE_BYTES + text_bytes(message);
        bytes / BYTES_PER_TOKEN <= tight.max_prompt as usize
    });
    let first_likely = chat.messages.len() - likely.count();
    let mut turns = starts.iter().filter(|&&start| start >= first_likely).count().max(1);
    let (mut best, mut fitting, mut too_many) = (None, 0, starts.len() + 1);
    while fitting + 1 < too_many {
        match prompt::of_chat(with_last(turns), tight, pictures).await {
            Err(error) if error.code == Code::ContextOverflow => too_many = turns,
            prompt => (best, fitting) = (Some(prompt?), turns),
        }
        turns = if too_many > starts.len() { starts.len().min(2 * turns) } else { fitting.midpoint(too_many) };
        pause.if_due().await;
    }
    match best {
        Some(prompt) => Ok(prompt),
        None => prompt::of_chat(with_last(1), limits, pictures).await,
    }
}

/// The index of each turn's first message. A turn begins with the user, so a call is never parted from its result.
fn turn_starts(chat: &Chat) -> Vec<usize> {
    let spoken = chat.messages.iter().enumerate().filter(|(_, message)| message["role"] != "system");
    let later = spoken.skip(1).filter(|(_, message)| message["role"] == "user");
    [0].into_iter().chain(later.map(|(index, _)| index)).collect()
}
