//! The states of conversations that are not running.

use std::collections::VecDeque;

use super::state::State;
use crate::ops::PAGE_TOKENS;

pub const MAX_ENTRIES: usize = 32;

/// Tokens with the state that they lead to.
#[derive(Clone, Copy)]
pub struct Prefix<'a> {
    pub tokens: &'a [u32],
    /// Whether its angles are those past the RoPE switch.
    pub is_long: bool,
    pub state: &'a State,
}

impl Prefix<'_> {
    /// How many tokens it has in common with the start of `other`.
    pub fn shared_with(&self, other: &[u32], is_long: bool) -> u32 {
        let own = self.tokens.iter().take(if is_long == self.is_long { self.state.len() as usize } else { 0 });
        own.zip(other).take_while(|(own, other)| own == other).count() as u32
    }

    /// Whether it can go on from the end of `other`.
    fn covers(&self, other: &Prefix) -> bool {
        self.state.reach(self.shared_with(other.tokens, other.is_long)) == other.state.len()
    }
}

struct Entry {
    /// As many as the state has.
    tokens: Vec<u32>,
    is_long: bool,
    state: State,
}

impl Entry {
    fn prefix(&self) -> Prefix<'_> {
        Prefix { tokens: &self.tokens, is_long: self.is_long, state: &self.state }
    }
}

/// Least recently used first. An entry owns references to its pages, and a sequence that reuses it takes its own, so
/// eviction is safe at any time.
#[derive(Default)]
pub struct PrefixCache(VecDeque<Entry>);

impl PrefixCache {
    pub fn prefixes(&self) -> impl Iterator<Item = Prefix<'_>> {
        self.0.iter().map(Entry::prefix)
    }

    /// Makes the entry at `index` among the [`prefixes`](Self::prefixes) the most recent.
    pub fn touch(&mut self, index: usize) {
        let entry = self.0.remove(index);
        self.0.extend(entry);
    }

    /// Keeps the state for as many of the tokens as it can reach.
    pub fn insert(&mut self, Prefix { tokens, is_long, state }: Prefix) {
        let state = state.fork(tokens.len() as u32);
        if state.len() == 0 {
            return;
        }
        let entry = Entry { tokens: tokens[..state.len() as usize].to_vec(), is_long, state };
        // An entry that is longer may reach this length and no shorter one, and so it replaces none that ends here.
        let serves_as = |one: &Entry, other: &Entry| {
            let shorter = other.state.len() - 1;
            one.prefix().covers(&other.prefix()) && one.state.reach(shorter) >= other.state.reach(shorter)
        };
        if let Some(index) = self.0.iter().position(|kept| serves_as(kept, &entry)) {
            return self.touch(index);
        }
        self.0.retain(|kept| !serves_as(&entry, kept));
        if self.0.len() == MAX_ENTRIES {
            self.0.pop_front();
        }
        self.0.push_back(entry);
    }

    /// Takes the last page from the oldest entry, whose start stays useful. Returns false if there is no entry.
    pub fn trim(&mut self) -> bool {
        let Some(oldest) = self.0.front_mut() else { return false };
        let len = oldest.state.rewind((oldest.state.len() - 1) / PAGE_TOKENS * PAGE_TOKENS);
        oldest.tokens.truncate(len as usize);
        if len == 0 {
            self.0.pop_front();
        }
        true
    }
}
