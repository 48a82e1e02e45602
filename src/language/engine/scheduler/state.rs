//! The pages that hold what the layers know of one sequence.

use std::collections::VecDeque;

use super::pool::{Page, Pool};
use super::stepper::{StateGroup, StateKind, Stepper};
use crate::base::Result;
use crate::ops::PAGE_TOKENS;

/// How far a windowed layer can always go back. A template's next turn often differs in the last few tokens.
const WINDOW_SLACK: u32 = PAGE_TOKENS;

/// The state after `len` positions, once the submitted work is done. Two states share a prefix by sharing its pages,
/// and a page is copied only when one of them would overwrite what the other reads.
#[derive(Clone)]
pub struct State {
    len: u32,
    groups: Vec<GroupPages>,
    /// Whether a slot's page tables list these pages.
    is_mapped: bool,
}

#[derive(Clone)]
enum GroupPages {
    /// The pages from the table's entry `first` on. Those before it have left the window.
    Keys { window: Option<u32>, first: u32, pages: VecDeque<Page> },
    /// Each page with the length of the sequence that it sums up, in rising order. The last is the present state, and
    /// the others are snapshots.
    Recurrent(Vec<(u32, Page)>),
}

/// Rows that are about to be submitted.
#[derive(Clone, Copy)]
pub struct Extension {
    pub rows: u32,
    /// Whether it has to stay possible to return to the present length.
    pub snapshot: bool,
}

impl State {
    pub fn new(groups: &[StateGroup]) -> Self {
        let empty = |group: &StateGroup| match group.kind {
            StateKind::Keys { window } => GroupPages::Keys { window, first: 0, pages: VecDeque::new() },
            StateKind::Recurrent => GroupPages::Recurrent(Vec::new()),
        };
        Self { len: 0, groups: groups.iter().map(empty).collect(), is_mapped: false }
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn pages(&self, group: usize) -> u32 {
        match &self.groups[group] {
            GroupPages::Keys { pages, .. } => pages.len() as u32,
            GroupPages::Recurrent(pages) => pages.len() as u32,
        }
    }

    /// The greatest length up to `wanted` from which every layer can go on.
    pub fn reach(&self, wanted: u32) -> u32 {
        let mut len = wanted.min(self.len);
        while let Some(shorter) = self.groups.iter().map(|group| group.reach(len)).find(|&reached| reached < len) {
            len = shorter;
        }
        len
    }

    /// Goes back to the [`reach`](Self::reach) of `wanted`, and returns it.
    pub fn rewind(&mut self, wanted: u32) -> u32 {
        self.len = self.reach(wanted);
        for group in &mut self.groups {
            match group {
                GroupPages::Keys { first, pages, .. } => {
                    *first = if self.len == 0 { 0 } else { *first };
                    pages.truncate((self.len.div_ceil(PAGE_TOKENS) - *first) as usize);
                }
                GroupPages::Recurrent(pages) => pages.retain(|(len, _)| *len <= self.len),
            }
        }
        self.len
    }

    /// Another owner of the pages up to the [`reach`](Self::reach) of `wanted`.
    pub fn fork(&self, wanted: u32) -> Self {
        let mut fork = Self { is_mapped: false, ..self.clone() };
        fork.rewind(wanted);
        fork
    }

    /// Lets go of what only a return to before `certain` positions would need.
    pub fn forget_before(&mut self, certain: u32) {
        let mut floor = certain.min(self.len);
        for group in &mut self.groups {
            if let GroupPages::Recurrent(pages) = group {
                // The present state is about to be overwritten, so it cannot stand in for a snapshot.
                let snapshots = &pages[..pages.len().saturating_sub(1)];
                let base = snapshots.iter().rposition(|(len, _)| *len <= certain);
                floor = floor.min(base.map_or(0, |base| pages[base].0));
                pages.drain(..base.unwrap_or(0));
            }
        }
        for group in &mut self.groups {
            if let GroupPages::Keys { window: Some(window), first, pages } = group {
                let needed = floor.saturating_sub(window.saturating_add(WINDOW_SLACK)) / PAGE_TOKENS;
                pages.drain(..needed.saturating_sub(*first) as usize);
                *first = needed.max(*first);
            }
        }
    }

    /// How many pages [`extend`](Self::extend) would take from a group's pool.
    pub fn pages_for(&self, group: usize, extension: Extension) -> u32 {
        match &self.groups[group] {
            GroupPages::Keys { pages, .. } => {
                let added = (self.len + extension.rows).div_ceil(PAGE_TOKENS) - self.len.div_ceil(PAGE_TOKENS);
                added + u32::from(must_copy_last(pages, self.len))
            }
            GroupPages::Recurrent(pages) => u32::from(must_move(pages, extension)),
        }
    }

    /// Makes the positions of `extension` this state's own to write, and lists its pages in the tables of `slot`.
    pub fn extend(
        &mut self,
        extension: Extension,
        pools: &[Pool],
        slot: u32,
        stepper: &mut impl Stepper,
    ) -> Result<()> {
        let (start, end) = (self.len, self.len + extension.rows);
        for (index, (group, pool)) in self.groups.iter_mut().zip(pools).enumerate() {
            let mut copy_of = |page: &Page| {
                let copy = pool.take()?;
                stepper.copy_page(index, page.number(), copy.number()).map(|()| copy)
            };
            match group {
                GroupPages::Keys { first, pages, .. } => {
                    let mut listed = pages.len();
                    if must_copy_last(pages, start) {
                        listed -= 1;
                        pages[listed] = copy_of(&pages[listed])?;
                    }
                    for entry in start / PAGE_TOKENS..end.div_ceil(PAGE_TOKENS) {
                        let at = (entry - *first) as usize;
                        if at == pages.len() {
                            pages.push_back(pool.take()?);
                        }
                        pages[at].set_filled(PAGE_TOKENS.min(end - entry * PAGE_TOKENS));
                    }
                    let listed = if self.is_mapped { listed } else { 0 };
                    let numbers: Vec<_> = pages.range(listed..).map(Page::number).collect();
                    if !numbers.is_empty() {
                        stepper.set_pages(index, slot, *first + listed as u32, &numbers)?;
                    }
                }
                GroupPages::Recurrent(pages) => {
                    let page = match pages.last() {
                        Some((_, present)) if must_move(pages, extension) => copy_of(present)?,
                        _ => pages.pop().map_or_else(|| pool.take(), |(_, present)| Ok(present))?,
                    };
                    stepper.set_pages(index, slot, 0, &[page.number()])?;
                    pages.push((end, page));
                }
            }
        }
        (self.len, self.is_mapped) = (end, true);
        Ok(())
    }
}

impl GroupPages {
    fn reach(&self, len: u32) -> u32 {
        match self {
            Self::Keys { window: Some(window), first, .. } if len.saturating_sub(*window) < first * PAGE_TOKENS => 0,
            Self::Keys { .. } => len,
            Self::Recurrent(pages) => pages.iter().map(|(own, _)| *own).rfind(|&own| own <= len).unwrap_or(0),
        }
    }
}

fn must_copy_last(pages: &VecDeque<Page>, len: u32) -> bool {
    let offset = len % PAGE_TOKENS;
    offset != 0 && pages.back().is_some_and(|last| !last.can_append_at(offset))
}

/// Whether the present recurrent state has to stay as it is, so that the rows go on in another page.
fn must_move(pages: &[(u32, Page)], extension: Extension) -> bool {
    pages.last().is_none_or(|(_, present)| extension.snapshot || present.is_shared())
}
