//! Runs a program on the host with each op's naive reference. It is for tests, and the shipped wasm leaves it out.

use std::collections::HashMap;

use super::Op;
use super::program::{Destination, Program, RowOffset};
use super::view::{Memory, View};
use crate::formats::Packing;
use crate::runtime::{MatrixPart, Tensor};

/// The rows of a matrix.
pub type HostMatrix = Vec<Vec<f64>>;

/// The contents of tensors and of scratch memory, with an f64 for each element.
///
/// Nothing is rounded to a tensor's dtype, and a packed matrix holds the weights that it stands for. A tensor starts
/// as zeros and scratch memory as NaNs, which spoil the result of a program that reads what it never wrote.
#[derive(Clone, Default)]
pub struct Interpreter {
    /// The bits to which matmuls round the inputs of a packing, if to any, wherever their precision allows that.
    pub input_bits: Option<fn(Packing) -> Option<u32>>,
    contents: HashMap<MemoryId, Vec<f64>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum MemoryId {
    Tensor(u64),
    Scratch(usize),
}

impl MemoryId {
    /// With what an element holds until it is written.
    fn of(memory: &Memory) -> (Self, f64) {
        match memory {
            Memory::Tensor(tensor) => (Self::Tensor(tensor.handle()), 0.0),
            Memory::Scratch(index) => (Self::Scratch(*index), f64::NAN),
        }
    }
}

impl Interpreter {
    pub fn run(&mut self, program: &Program) {
        for op in program.ops() {
            match op {
                Op::Angles(op) => op.reference(self),
                Op::Argmax(op) => op.reference(self),
                Op::Attention(op) => op.reference(self),
                Op::BatchedMatmul(op) => op.reference(self),
                Op::DeltaNet(op) => op.reference(self),
                Op::Embed(op) => op.reference(self),
                Op::Gate(op) => op.reference(self),
                Op::Gather(op) => op.reference(self),
                Op::GroupNorm(op) => op.reference(self),
                Op::JointAttention(op) => op.reference(self),
                Op::Linear(op) => op.reference(self),
                Op::Map(op) => op.reference(self),
                Op::Norm(op) => op.reference(self),
                Op::Pack(op) => op.reference(self),
                Op::Pairwise(op) => op.reference(self),
                Op::Patches(op) => op.reference(self),
                Op::Pool(op) => op.reference(self),
                Op::ProjectHeads(op) => op.reference(self),
                Op::Rgba(op) => op.reference(self),
                Op::Sample(op) => op.reference(self),
                Op::ShortConv(op) => op.reference(self),
                Op::Softmax(op) => op.reference(self),
                Op::SplitHeads(op) => op.reference(self),
            }
        }
        self.contents.retain(|id, _| matches!(id, MemoryId::Tensor(_)));
    }

    /// Sets the elements of `tensor` from the one at `start` on.
    pub fn store(&mut self, tensor: &Tensor, start: usize, values: &[f64]) {
        self.store_in(&Memory::Tensor(tensor.clone()), start, values);
    }

    /// The first `count` elements of `tensor`.
    pub fn load(&self, tensor: &Tensor, count: usize) -> Vec<f64> {
        self.load_from(&Memory::Tensor(tensor.clone()), 0, count)
    }

    pub fn read(&self, view: &View) -> HostMatrix {
        (0..view.rows() as usize).map(|row| self.read_row(view, row)).collect()
    }

    pub(super) fn read_row(&self, view: &View, row: usize) -> Vec<f64> {
        self.load_from(view.memory(), view.offset() as usize + row * view.stride() as usize, view.cols() as usize)
    }

    pub(super) fn write_row(&mut self, view: &View, row: usize, values: &[f64]) {
        self.store_in(view.memory(), view.offset() as usize + row * view.stride() as usize, values);
    }

    pub(super) fn deliver_row(&mut self, result: &Destination, row: usize, mut values: Vec<f64>) {
        for added in result.accumulates.then_some(&result.view).into_iter().chain(&result.addend) {
            values.iter_mut().zip(self.read_row(added, row)).for_each(|(value, held)| *value += held);
        }
        let Some(RowOffset { position, stride, rows }) = &result.offset else {
            return self.write_row(&result.view, row, &values);
        };
        let start = self.read_word(position) as usize * *stride as usize + row * values.len();
        values.truncate((*rows as usize * *stride as usize).saturating_sub(start));
        if !values.is_empty() {
            self.store_in(result.view.memory(), result.view.offset() as usize + start, &values);
        }
    }

    /// Delivers the elements of all rows, end to end.
    pub(super) fn deliver_flat(&mut self, result: &Destination, values: &[f64]) {
        self.deliver(result, values.chunks(result.view.cols() as usize).map(Vec::from).collect());
    }

    /// The first element of a view of i32 or u32, as the u32 with its bits.
    pub(super) fn read_word(&self, view: &View) -> u32 {
        self.read_row(view, 0)[0] as i64 as u32
    }

    pub(super) fn deliver(&mut self, result: &Destination, rows: HostMatrix) {
        rows.into_iter().enumerate().for_each(|(row, values)| self.deliver_row(result, row, values));
    }

    /// The stored rows of one part of a weight.
    pub(super) fn weights(&self, part: &MatrixPart, cols: u32) -> HostMatrix {
        let (memory, cols) = (Memory::Tensor(part.tensor.clone()), cols as usize);
        (0..part.rows as usize).map(|row| self.load_from(&memory, row * cols, cols)).collect()
    }

    fn load_from(&self, memory: &Memory, start: usize, count: usize) -> Vec<f64> {
        let (id, unwritten) = MemoryId::of(memory);
        let held = self.contents.get(&id).and_then(|held| held.get(start..)).unwrap_or_default();
        let mut values = held[..count.min(held.len())].to_vec();
        values.resize(count, unwritten);
        values
    }

    fn store_in(&mut self, memory: &Memory, start: usize, values: &[f64]) {
        let (id, unwritten) = MemoryId::of(memory);
        let (held, end) = (self.contents.entry(id).or_default(), start + values.len());
        held.resize(held.len().max(end), unwritten);
        held[start..end].copy_from_slice(values);
    }
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
