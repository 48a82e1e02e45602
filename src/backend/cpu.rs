//! Turns a program into the form that the CPU's module lowers to its kernels, with an address for every operand.

use holdfast_cpu_protocol::{self as wire, tiles};

use super::assign::assign;
use crate::base::Result;
use crate::cpu::{Buffer, Device, MAX_TENSOR_BYTES, Plan};
use crate::formats::StoredType;
use crate::ops::{
    AttentionOp, Destination, Heads, Ids, Linear, Mask, MatrixPart, Memory, Norm, Op, Pages, Precision, Program,
    RecurrentState, RowTable, Strided, View, WeightFormat,
};
use crate::runtime::{Matrix, Tensor};
use crate::tensor::DType;
use crate::{ensure, error};

pub fn build(device: &Device, program: &Program) -> Result<Plan> {
    // The first pass only finds out when each scratch value is in use.
    let sizes = program.scratch_values().sizes();
    let mut encoder = Encoder { offsets: vec![0; sizes.len()], ..Encoder::default() };
    encoder.program(program);
    let assignment = assign(sizes, &encoder.uses);
    let (mut starts, mut end) = (Vec::new(), 0);
    for bytes in assignment.slot_bytes {
        starts.push(end as u32);
        end += bytes.next_multiple_of(64);
    }
    ensure!(
        end <= MAX_TENSOR_BYTES,
        OutOfMemory,
        "a program needs {end} bytes of scratch memory, over the CPU's limit"
    );
    let offsets = assignment.slot_of.iter().map(|slot| slot.map_or(0, |slot| starts[slot])).collect();
    let mut encoder = Encoder { offsets, ..Encoder::default() };
    let encoded = wire::Program { ops: encoder.program(program), scratch_bytes: end as u32 };
    let bytes = postcard::to_allocvec(&encoded).ok().filter(|_| !encoder.has_failed);
    device.check()?;
    Plan::new(device, &bytes.ok_or_else(|| error!(Internal, "the CPU cannot run this program"))?, encoder.buffers)
}

/// About what the kernels add to a program's scratch values: a linear layer's prepared inputs, its outputs on their
/// way to the heads, and each thread's workspace. Only lowering tells the exact figure, and that needs tensors.
pub fn working_bytes(program: &Program, threads: u32) -> u64 {
    let (mut temporary, mut workspace) = (0, 0);
    for op in program.ops() {
        let (x, outputs) = match op {
            Op::Linear(op) => (&op.x, 0),
            Op::ProjectHeads(op) => (&op.x, op.linear.weight.parts.iter().map(|part| part.rows).sum()),
            Op::Sample(op) => {
                workspace = workspace.max(4 * u64::from(op.logits.cols()));
                continue;
            }
            _ => continue,
        };
        let [rows, cols, outputs] = [x.rows(), x.cols(), outputs].map(u64::from);
        temporary = temporary.max(rows * (cols + outputs));
        // A panel of widened or rounded weights, and the sums of both halves of a gated layer.
        let sums = tiles::FLOAT_INPUTS.min(rows as usize) * tiles::sums_stride(rows as usize);
        let rounded = tiles::shorts_panel_rows(cols as usize) * tiles::shorts_words(cols as usize);
        let panel = (tiles::panel_rows(cols as usize) as u64 * cols).max(rounded as u64);
        workspace = workspace.max(panel + 2 * sums as u64);
    }
    4 * (temporary + u64::from(threads) * workspace)
}

#[derive(Default)]
struct Encoder {
    /// Of each scratch value.
    offsets: Vec<u32>,
    /// The scratch values of each op.
    uses: Vec<Vec<usize>>,
    buffers: Vec<Buffer>,
    /// Set by a tensor without memory, and by what only image models and an app's own ops use.
    has_failed: bool,
}

fn element(dtype: DType) -> wire::Element {
    match dtype {
        DType::F32 => wire::Element::F32,
        DType::F16 => wire::Element::F16,
        DType::Bf16 => wire::Element::Bf16,
        _ => wire::Element::Word,
    }
}

impl Encoder {
    fn program(&mut self, program: &Program) -> Vec<wire::Op> {
        let mut ops = Vec::new();
        for op in program.ops() {
            self.uses.push(Vec::new());
            if let Op::JointAttention(op) = op {
                ops.push(wire::Op::SplitHeads(
                    self.view(&op.split.joint),
                    self.heads(&op.split.heads, &op.split.queries),
                ));
            }
            match self.op(op) {
                Some(op) => ops.push(op),
                None => self.has_failed = true,
            }
        }
        ops
    }

    fn op(&mut self, op: &Op) -> Option<wire::Op> {
        Some(match op {
            Op::Attention(op) => self.attention(op)?,
            Op::JointAttention(op) => self.attention(&op.attention)?,
            Op::DeltaNet(op) => wire::Op::DeltaNet(wire::DeltaNet {
                scan: self.scan(&op.joint, &op.net.state, &op.result),
                shape: op.net.shape,
                taps: self.view(&op.net.taps),
                rates: self.view(&op.net.rates),
                step_bias: self.view(&op.net.step_bias),
                gains: self.view(&op.net.gains),
                eps: op.net.eps,
            }),
            Op::Embed(op) => wire::Op::Embed {
                table: self.matrix(&op.table),
                ids: match &op.ids {
                    Ids::Each(ids) => wire::Ids::Each(self.view(ids)),
                    Ids::Tokens(rows) => wire::Ids::Tokens(self.rows(rows)),
                    Ids::Positions(rows) => wire::Ids::Positions(self.rows(rows)),
                },
                scale: op.scale,
                result: self.result(&op.result),
            },
            Op::Gate(op) => {
                wire::Op::Gate { x: self.view(&op.x), gates: self.view(&op.gates), result: self.result(&op.result) }
            }
            Op::Linear(op) => wire::Op::Linear(self.linear(&op.x, &op.linear, op.precision), self.result(&op.result)),
            Op::Map(op) => wire::Op::Map {
                x: self.view(&op.x),
                activation: op.activation,
                scale: op.scale,
                result: self.result(&op.result),
            },
            Op::Norm(op) => wire::Op::Norm {
                x: self.view(&op.x),
                norm: self.norm(&op.norm),
                factor: self.optional(&op.factor),
                result: self.result(&op.result),
            },
            Op::Pack(op) => wire::Op::Pack(wire::Pack {
                source: self.tensor(&op.source) + op.rows.offset,
                stored: match op.rows.stored {
                    StoredType::Dense(dtype) => wire::Stored::Dense(element(dtype)),
                    StoredType::Blocks(_) => wire::Stored::Blocks,
                    StoredType::Fp8 => wire::Stored::Fp8,
                    StoredType::Fp8Scales(run) => wire::Stored::Fp8Scales(run),
                    StoredType::Other(_) => return None,
                },
                count: op.rows.count,
                cols: op.rows.cols,
                target: self.part(&op.rows.target),
                first_row: op.rows.first_row,
            }),
            Op::Pairwise(op) => wire::Op::Pairwise {
                kind: op.kind,
                x: self.walk(&op.x, op.result.view.shape())?,
                y: self.walk(&op.y, op.result.view.shape())?,
                result: self.result(&op.result),
            },
            Op::Pool(op) => wire::Op::Pool {
                x: self.view(&op.x),
                ranges: self.view(&op.ranges),
                pooling: op.pooling,
                result: self.result(&op.result),
            },
            Op::ProjectHeads(op) => {
                wire::Op::ProjectHeads(self.linear(&op.x, &op.linear, op.precision), self.heads(&op.heads, &op.queries))
            }
            Op::Sample(op) => wire::Op::Sample(wire::Sample {
                logits: self.view(&op.logits),
                rows: self.rows(&op.rows),
                settings: self.tensor(&op.sampler.settings),
                adjustments: (op.sampler.adjustments.as_ref())
                    .map(|all| [self.tensor(&all.bias), self.tensor(&all.history), self.tensor(&all.masks)]),
                report: self.tensor(&op.sampler.report),
            }),
            Op::ShortConv(op) => wire::Op::ShortConv {
                scan: self.scan(&op.joint, &op.conv.state, &op.result),
                taps: self.view(&op.conv.taps),
                bias: self.optional(&op.conv.bias),
            },
            Op::SplitHeads(op) => wire::Op::SplitHeads(self.view(&op.joint), self.heads(&op.heads, &op.queries)),
            _ => return None,
        })
    }

    fn tensor(&mut self, tensor: &Tensor) -> u32 {
        let buffer = tensor.cpu_buffer();
        self.buffers.extend(buffer.cloned());
        let address = buffer.and_then(|buffer| buffer.address(0, 0).ok());
        self.has_failed |= address.is_none();
        address.unwrap_or(0)
    }

    fn view(&mut self, view: &View) -> wire::View {
        let start = match view.memory() {
            Memory::Tensor(tensor) => self.tensor(tensor),
            &Memory::Scratch(value) => {
                self.uses.last_mut().into_iter().for_each(|uses| uses.push(value));
                self.offsets[value]
            }
        };
        wire::View {
            in_scratch: matches!(view.memory(), Memory::Scratch(_)),
            at: start + view.offset() * view.dtype().size() as u32,
            element: element(view.dtype()),
            stride: view.stride(),
            rows: view.rows(),
            cols: view.cols(),
        }
    }

    fn optional(&mut self, view: &Option<View>) -> Option<wire::View> {
        view.as_ref().map(|view| self.view(view))
    }

    fn result(&mut self, result: &Destination) -> wire::Destination {
        self.has_failed |= result.addend.is_some() || result.offset.is_some();
        wire::Destination { view: self.view(&result.view), accumulates: result.accumulates }
    }

    fn walk<const AXES: usize>(&mut self, walk: &Strided, shape: [u32; AXES]) -> Option<wire::Walk<AXES>> {
        let mut strides = [0; AXES];
        strides.iter_mut().zip(walk.strides()).for_each(|(place, stride)| *place = stride);
        let fits = walk.extents().eq(shape) && walk.view.dtype().is_gpu_float();
        fits.then(|| wire::Walk { start: self.view(&walk.start()), strides })
    }

    fn part(&mut self, part: &MatrixPart) -> wire::MatrixPart {
        let format = match part.format {
            WeightFormat::Bf16 => wire::Format::Dense(wire::Element::Bf16),
            WeightFormat::F16 => wire::Format::Dense(wire::Element::F16),
            WeightFormat::F32 => wire::Format::Dense(wire::Element::F32),
            WeightFormat::Packed(packing) => wire::Format::Packed(packing),
        };
        wire::MatrixPart { at: self.tensor(&part.tensor), format, rows: part.rows }
    }

    fn matrix(&mut self, &Matrix { cols, gated, ref parts }: &Matrix) -> wire::Matrix {
        wire::Matrix { cols, gated, parts: parts.iter().map(|part| self.part(part)).collect() }
    }

    fn norm(&mut self, &Norm { centred, eps, ref gain, gain_base, ref shift }: &Norm) -> wire::Norm {
        wire::Norm { centred, eps, gain: self.optional(gain), gain_base, shift: self.optional(shift) }
    }

    fn linear(&mut self, x: &View, linear: &Linear, precision: Precision) -> wire::Linear {
        wire::Linear {
            x: self.view(x),
            weight: self.matrix(&linear.weight),
            norm: linear.norm.as_ref().map(|norm| self.norm(norm)),
            bias: self.optional(&linear.bias),
            activation: linear.activation,
            scales: self.optional(&linear.scales),
            may_round: precision != Precision::F32,
            may_shorten: matches!(precision, Precision::AsInChunk(_)),
        }
    }

    fn rows(&mut self, rows: &RowTable) -> wire::RowTable {
        wire::RowTable { view: self.view(&rows.view), feed: self.tensor(&rows.feed) }
    }

    fn pages(&mut self, pages: &Pages) -> wire::Pages {
        wire::Pages { rows: self.rows(&pages.rows), tables: self.view(&pages.tables) }
    }

    fn heads(&mut self, heads: &Heads, queries: &Destination) -> wire::Heads {
        wire::Heads {
            shape: heads.shape,
            norm: (heads.norm.as_ref()).map(|norm| wire::HeadNorm {
                gains: self.view(&norm.gains),
                eps: norm.eps,
                of_values: norm.of_values,
            }),
            rotation: heads.rotation.as_ref().map(|rotation| wire::Rotation {
                angles: self.view(&rotation.angles),
                pairing: rotation.pairing,
                side_by_side: rotation.side_by_side,
            }),
            query_scaling: heads.query_scaling,
            keys_and_values: heads.keys_and_values.as_ref().map(|(keys, values)| [self.view(keys), self.view(values)]),
            pages: heads.pages.as_ref().map(|pages| self.pages(pages)),
            queries: self.result(queries),
        }
    }

    fn attention(&mut self, AttentionOp { queries, attention, score_mask, result }: &AttentionOp) -> Option<wire::Op> {
        Some(wire::Op::Attention(wire::Attention {
            shape: attention.shape,
            queries: self.view(queries),
            keys: self.view(&attention.keys),
            values: self.view(&attention.values),
            scale: attention.scale,
            mask: match attention.mask {
                Mask::All => wire::Mask::All,
                Mask::Causal { window } => wire::Mask::Causal { window },
                Mask::Paged { ref pages, window, is_chunk } => {
                    wire::Mask::Paged { pages: self.pages(pages), window, is_chunk }
                }
                Mask::Ranges(ref ranges) => wire::Mask::Ranges(self.view(ranges)),
                Mask::From { .. } => return None,
            },
            biases: match score_mask {
                Some(mask) => Some(self.walk(mask, [attention.shape.heads, queries.rows(), attention.keys.rows()])?),
                None => None,
            },
            result: self.result(result),
        }))
    }

    fn scan(&mut self, joint: &View, state: &RecurrentState, result: &Destination) -> wire::Scan {
        wire::Scan {
            joint: self.view(joint),
            pool: self.view(&state.pool),
            pages: self.pages(&state.pages),
            is_chunk: state.is_chunk,
            result: self.result(result),
        }
    }
}
