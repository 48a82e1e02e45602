//! Lowers a program to stages. The tasks of a stage run in any order, on any thread, and all end before the next stage.
//!
//! No result depends on how a stage is divided, and so none on the number of threads.

use std::ops::Range;

use holdfast_cpu_protocol::{Element, Op, Program, View};

use crate::memory::{Address, Workspace};

/// The multiplications of a task: at least as many as make sharing it worth the threads' while, and at most as many as
/// take about a millisecond, since the page gets its turns between tasks.
const TASK_WORK: Range<usize> = 16_000..16_000_000;
/// With a few tasks for each thread, a slow thread holds up little.
const TASKS_A_THREAD: usize = 3;

type Task = dyn Fn(usize, Workspace) + Sync;

pub struct Stage {
    pub tasks: u32,
    pub run: Box<Task>,
}

pub struct Plan {
    pub stages: Vec<Stage>,
    pub threads: usize,
    /// Scratch memory has the program's values, then those that last for one op, and then each thread's workspace.
    next_temporary: usize,
    workspaces_at: usize,
    workspace_bytes: usize,
}

impl Plan {
    /// `None` if its scratch memory would not fit the address space.
    pub fn lower(program: Program, threads: usize) -> Option<Self> {
        let values_end = program.scratch_bytes as usize;
        let mut plan =
            Self { stages: Vec::new(), threads, next_temporary: 0, workspaces_at: values_end, workspace_bytes: 0 };
        for op in program.ops {
            plan.next_temporary = values_end;
            plan.add(op);
        }
        plan.workspaces_at.checked_add(plan.workspace_bytes.checked_mul(threads)?).map(|_| plan)
    }

    fn add(&mut self, op: Op) {
        match op {
            Op::Attention(op) => self.attention(op),
            Op::DeltaNet(op) => self.delta_net(op),
            Op::Embed { table, ids, scale, result } => self.embed(table, ids, scale, result),
            Op::Gate { x, gates, result } => self.gate(x, gates, result),
            Op::Linear(op, result) => self.linear(&op, result),
            Op::Map { x, activation, scale, result } => self.map(x, activation, scale, result),
            Op::Norm { x, norm, factor, result } => self.norm(x, norm, factor, result),
            Op::Pack(op) => self.pack(op),
            Op::Pairwise { kind, x, y, result } => self.pairwise(kind, x, y, result),
            Op::Pool { x, ranges, pooling, result } => self.pool(x, ranges, pooling, result),
            Op::ProjectHeads(linear, heads) => self.project_heads(&linear, heads),
            Op::Sample(op) => self.sample(op),
            Op::ShortConv { scan, taps, bias } => self.short_conv(scan, taps, bias),
            Op::SplitHeads(joint, heads) => self.split_heads(joint, heads),
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.workspaces_at + self.threads * self.workspace_bytes
    }

    pub fn workspace(&self, scratch: Address, thread: usize) -> Workspace {
        Workspace::new(scratch + self.workspaces_at + thread * self.workspace_bytes, self.workspace_bytes)
    }

    /// A matrix of f32 that lasts until the end of the op.
    pub fn temporary(&mut self, rows: usize, cols: usize) -> View {
        let at = self.next_temporary;
        self.next_temporary = at.saturating_add(rows.saturating_mul(cols).saturating_mul(4).saturating_add(63) & !63);
        self.workspaces_at = self.workspaces_at.max(self.next_temporary);
        let [at, rows, cols] = [at, rows, cols].map(|number| number as u32);
        View { in_scratch: true, at, element: Element::F32, stride: cols, rows, cols }
    }

    /// How many of `items`, each of which takes `work` multiplications, make a task.
    pub fn share(&self, items: usize, work: usize) -> usize {
        let even = if self.threads == 1 { items } else { items.div_ceil(TASKS_A_THREAD * self.threads) };
        even.max(TASK_WORK.start / work.max(1)).min(TASK_WORK.end / work.max(1)).max(1)
    }

    /// Adds a stage whose tasks take runs of that many `words` from their workspace.
    pub fn stage(&mut self, tasks: usize, words: &[usize], run: impl Fn(usize, Workspace) + Sync + 'static) {
        self.workspace_bytes = self.workspace_bytes.max(Workspace::bytes_for(words));
        if tasks > 0 {
            self.stages.push(Stage { tasks: tasks as u32, run: Box::new(run) });
        }
    }

    /// Adds a stage that treats each of `items` by itself, with `work` as in [`share`](Self::share).
    pub fn each(
        &mut self,
        items: usize,
        work: usize,
        words: &[usize],
        run: impl Fn(usize, Workspace) + Sync + 'static,
    ) {
        let share = self.share(items, work);
        self.stage(items.div_ceil(share), words, move |task, workspace| {
            (task * share..items.min((task + 1) * share)).for_each(|item| run(item, workspace.clone()));
        });
    }
}
