//! A stepper that runs the toy model on real pages and tables, and fails when it is told to.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use super::super::{Layout, MAX_UNREAD_STEPS, PREFILL_CHUNK, StateKind, StepPart, Stepper};
use super::model::{Sampler, hash, key, seen, witness};
use crate::base::{Code, Error, Result};
use crate::language::engine::Sampling;
use crate::ops::{MAX_STEP_ROWS, PAGE_TOKENS, REPORT_WORDS, Row};
use crate::{ensure, error};

const PAGE: usize = PAGE_TOKENS as usize;

/// How the device behaves, and what it has been asked to do. It outlives a loss.
#[derive(Clone, Debug, Default)]
pub struct Device {
    /// How many steps it likes to have on their way.
    pub depth: usize,
    pub answers_slowly: bool,
    /// The bytes that it announces, and those that it really has.
    pub budget: Option<u64>,
    pub memory: Option<u64>,
    /// Whether a quarter of a pool counts twice while it grows, as on a real device.
    pub copies_to_grow: bool,
    /// The next report or prefill fails with this.
    pub failure: Option<Code>,
    /// Set when that was a loss.
    pub is_lost: bool,
    /// The rows of each prefill, or of each step as a negative number.
    pub work: Vec<i32>,
    pub pool_bytes: u64,
    /// How long `work` was when a pool last got a new size.
    pub resized_at: usize,
    /// How often it has been asked for a report that was submitted after the last such wait.
    pub round_trips: usize,
}

pub struct FakeStepper {
    device: Rc<RefCell<Device>>,
    layout: Layout,
    pools: Vec<Vec<[u64; PAGE]>>,
    /// By group, slot and entry.
    tables: HashMap<(usize, u32, u32), u32>,
    samplers: HashMap<u32, Sampler>,
    masks: HashMap<u32, Vec<u32>>,
    feed: HashMap<u32, u32>,
    /// Each row of the last body or prefill that awaits its head, with its hidden state.
    hidden: Vec<(Row, u64)>,
    reports: VecDeque<Vec<u32>>,
    /// How many of those arrived with the last round trip.
    arrived: usize,
}

/// Returns to the test, which may then add jobs, abort them or break the device.
async fn pause() {
    let mut is_first = true;
    poll_fn(|_| if std::mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) }).await;
}

impl FakeStepper {
    pub fn new(device: Rc<RefCell<Device>>, layout: &Layout) -> Self {
        device.borrow_mut().pool_bytes = 0;
        let (tables, samplers, masks, feed, hidden, reports) = Default::default();
        let pools = vec![Vec::new(); layout.groups.len()];
        Self { device, layout: layout.clone(), pools, tables, samplers, masks, feed, hidden, reports, arrived: 0 }
    }

    async fn wait(&self) -> Result<()> {
        pause().await;
        let mut device = self.device.borrow_mut();
        device.is_lost |= device.failure == Some(Code::DeviceLost);
        device.failure.take().map_or(Ok(()), |code| Err(Error::new(code, "on purpose")))
    }

    fn token(&self, row: Row) -> u32 {
        if row.token == Row::FED { self.feed[&row.slot] } else { row.token }
    }

    fn forward(&mut self, row: Row) -> (Row, u64) {
        let mut hidden = 0;
        for (index, group) in self.layout.groups.iter().enumerate() {
            let own = key(hidden, self.token(row), row.angles);
            let (pool, tables) = (&mut self.pools[index], &self.tables);
            let place =
                |position: u32| (tables[&(index, row.slot, position / PAGE_TOKENS)] as usize, position as usize % PAGE);
            hidden = match group.kind {
                StateKind::Keys { window } => {
                    let (page, offset) = place(row.position);
                    pool[page][offset] = own;
                    seen((0..=row.position).map(place).map(|(page, offset)| pool[page][offset]), window)
                }
                StateKind::Recurrent => {
                    let state = &mut pool[place(0).0][0];
                    *state = hash((if row.position == 0 { 0 } else { *state }, own));
                    *state
                }
            };
        }
        (row, hidden)
    }

    fn sample(&mut self, rows: &[Row]) {
        let hidden = std::mem::take(&mut self.hidden);
        assert!(rows.iter().map(|&row| Row { flags: 0, ..row }).eq(hidden.iter().map(|(row, _)| *row)));
        let mut report = Vec::new();
        for ((&row, (_, hidden)), index) in rows.iter().zip(hidden).zip(0..) {
            let token = self.token(row);
            let sampler = self.samplers.get_mut(&row.slot).unwrap();
            sampler.history = sampler.history.map(|sum| sum + if row.step > 0 { u64::from(token) + 1 } else { 0 });
            let allows = |token: u32| {
                row.flags & Row::MASKED == 0 || (self.masks[&index][token as usize / 32] >> (token % 32)) & 1 == 1
            };
            let drawn = sampler.draw(hidden, token, row.step, allows);
            self.feed.insert(row.slot, drawn);
            report.extend([drawn, witness(hidden).to_bits()].into_iter().chain([0; REPORT_WORDS as usize - 2]));
        }
        assert!(self.reports.len() < MAX_UNREAD_STEPS);
        self.reports.push_back(report);
    }
}

impl Stepper for FakeStepper {
    fn spare_bytes(&self) -> u64 {
        let device = self.device.borrow();
        device.budget.unwrap_or(u64::MAX) - device.pool_bytes
    }

    async fn resize(&mut self, group: usize, pages: u32, kept: u32) -> Result<()> {
        pause().await;
        let (pool, mut device) = (&mut self.pools[group], self.device.borrow_mut());
        let page_bytes = self.layout.groups[group].page_bytes;
        assert!(kept <= pages.min(pool.len() as u32) && pages <= self.layout.groups[group].max_pages);
        let copy = if device.copies_to_grow && kept > 0 { pool.len() as u64 * page_bytes / 4 } else { 0 };
        device.pool_bytes -= (pool.len() as u64 - u64::from(kept)) * page_bytes;
        pool.truncate(kept as usize);
        let bytes = device.pool_bytes + u64::from(pages - kept) * page_bytes;
        ensure!(
            [device.budget, device.memory].into_iter().flatten().all(|most| bytes + copy <= most),
            OutOfMemory,
            "full"
        );
        (device.pool_bytes, device.resized_at) = (bytes, device.work.len());
        pool.resize(pages as usize, [0; PAGE]);
        Ok(())
    }

    fn copy_page(&mut self, group: usize, from: u32, to: u32) -> Result<()> {
        self.pools[group][to as usize] = self.pools[group][from as usize];
        Ok(())
    }

    fn set_pages(&mut self, group: usize, slot: u32, first: u32, pages: &[u32]) -> Result<()> {
        assert!(slot < self.layout.slots);
        self.tables.extend((first..).zip(pages).map(|(entry, &page)| ((group, slot, entry), page)));
        Ok(())
    }

    async fn set_sampling(&mut self, slot: u32, sampling: &Sampling, _: &[u32], reply: &[u32]) -> Result<()> {
        let history = sampling.has_penalties().then(|| reply.iter().map(|&token| u64::from(token) + 1).sum());
        self.samplers.insert(slot, Sampler { seed: sampling.seed, history });
        Ok(())
    }

    async fn set_mask(&mut self, row: u32, mask: &[u32]) -> Result<()> {
        self.masks.insert(row, mask.into());
        Ok(())
    }

    async fn prefill(&mut self, rows: &[Row]) -> Result<()> {
        assert!(
            rows.len() <= PREFILL_CHUNK as usize && rows.is_sorted_by(|one, next| one.position + 1 == next.position)
        );
        self.device.borrow_mut().work.push(rows.len() as i32);
        self.hidden = rows.iter().map(|&row| self.forward(row)).collect();
        self.hidden.drain(..rows.len() - 1);
        self.wait().await
    }

    async fn ready_rows(&mut self, wanted: u32) -> Result<u32> {
        Ok(if self.device.borrow().work.len() < 2 { 1 } else { wanted })
    }

    async fn step(&mut self, rows: &[Row], part: StepPart) -> Result<()> {
        assert!((1..=MAX_STEP_ROWS as usize).contains(&rows.len()));
        if part != StepPart::Head {
            self.device.borrow_mut().work.push(-(rows.len() as i32));
            self.hidden = rows.iter().map(|&row| self.forward(row)).collect();
        }
        if part != StepPart::Body {
            self.sample(rows);
        }
        Ok(())
    }

    fn wants_step(&self) -> bool {
        self.reports.len() < self.device.borrow().depth
    }

    fn answers_slowly(&self) -> bool {
        self.device.borrow().answers_slowly
    }

    async fn next_report(&mut self) -> Result<Vec<u32>> {
        self.wait().await?;
        if self.arrived == 0 {
            self.device.borrow_mut().round_trips += 1;
            self.arrived = self.reports.len();
        }
        self.arrived -= 1;
        self.reports.pop_front().ok_or_else(|| error!(Internal, "no step is on its way"))
    }

    async fn settle(&mut self) -> Result<()> {
        assert!(self.reports.is_empty());
        self.wait().await
    }

    fn release(&mut self) -> Result<()> {
        *self = Self::new(self.device.clone(), &self.layout);
        Ok(())
    }
}
