//! A linear layer: one stage prepares the inputs, and the next multiplies them tile by tile and finishes each tile.

use std::ops::Range;

use half::{bf16, f16};
use holdfast_cpu_protocol::tiles::{
    self, FLOAT_INPUTS, SHORTS_BLOCK, TILE, panel_rows, shorts_panel_rows, shorts_words,
};
use holdfast_cpu_protocol::{Activation, Destination, Element, Format, Levels, Linear, MatrixPart, Packing, View};

use crate::dense::{self, Block};
use crate::integer::{self, products};
use crate::memory::Address;
use crate::packed::{Layout, Quads, unpack};
use crate::plan::Plan;
use crate::shorts::{self, round_weights};
use crate::view::{self, Rows};
use crate::{for_packing, simd, with_float};

/// The form that inputs take.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Times a factor, and as [`dense::place`] puts them.
    Floats {
        factor: f32,
        group: usize,
    },
    Rounded {
        as_bytes: bool,
    },
    /// As [`shorts::place`] puts them.
    Shorts,
}

/// How the weights of a part meet their inputs.
#[derive(Clone, Copy)]
enum Method {
    /// As they are stored. The products still need the factor.
    Dense(Element, f32),
    /// Widened to f32 a few rows at a time.
    Panels,
    /// Rounded to 16-bit integers a few rows at a time.
    Shorts(fn(Block, usize, Address)),
    Integers(Packing, fn(Quads, usize, Address, Block)),
}

/// Multiplies one part of a weight.
struct Product {
    part: MatrixPart,
    cols: usize,
    method: Method,
    inputs: View,
}

/// With more inputs, it pays to widen the weights ahead. The products are the same.
fn most_direct_rows(element: Element) -> u32 {
    match element {
        Element::F16 => 8,
        Element::Bf16 => 48,
        Element::F32 | Element::Word => u32::MAX,
    }
}

fn choose(format: Format, op: &Linear) -> (Form, Method) {
    // Few rows would be quicker in floats, but a row's result may not depend on their number.
    let shortens = op.may_shorten && shorts::is_faster();
    match format {
        Format::Packed(packing) if op.may_round && packing.levels != Levels::Fp8 => {
            let as_bytes = integer::takes_bytes(packing);
            (Form::Rounded { as_bytes }, Method::Integers(packing, for_packing!(packing, products)))
        }
        Format::Dense(Element::Bf16) if shortens => (Form::Shorts, Method::Shorts(round_weights::<bf16>)),
        Format::Dense(Element::F16) if shortens => (Form::Shorts, Method::Shorts(round_weights::<f16>)),
        Format::Dense(element) if op.x.rows <= most_direct_rows(element) => {
            let ([factor, after], group) = with_float!(element, F => (dense::factors::<F>(), dense::group::<F>()));
            (Form::Floats { factor, group }, Method::Dense(element, after))
        }
        _ => (Form::Floats { factor: 1.0, group: dense::group::<f32>() }, Method::Panels),
    }
}

/// Rows of a part as f32. For packed weights, `rows` starts at a multiple of four, and `floats` has room to the next.
pub fn widen(part: &MatrixPart, cols: usize, rows: Range<usize>, floats: Block) {
    match part.format {
        Format::Dense(element) => {
            for (place, row) in rows.enumerate() {
                let stored = Address::from(part.at) + row * cols * element.bytes();
                view::read(element, stored, floats.row(place).slice_mut(cols));
            }
        }
        Format::Packed(packing) => {
            let unpack = for_packing!(packing, unpack);
            for row in rows.clone().step_by(4) {
                unpack(Layout::of(packing).quads(part, cols, row / 4), floats.rows_from(row - rows.start));
            }
        }
    }
}

impl Product {
    fn panel_words(&self) -> usize {
        match self.method {
            Method::Panels => panel_rows(self.cols) * self.cols,
            Method::Shorts(_) => shorts_panel_rows(self.cols) * shorts_words(self.cols),
            Method::Dense(..) | Method::Integers(..) => 0,
        }
    }

    fn stored(&self, element_bytes: usize, rows: Range<usize>) -> Block {
        let stride = self.cols * element_bytes;
        Block { at: Address::from(self.part.at) + rows.start * stride, stride, rows: rows.len() }
    }

    /// Multiplies the inputs from `first_row`, one for each row of `sums`, by `outputs` rows of the part. Returns where
    /// the products are: `sums` has room for the quads that reach past both ends.
    fn tile(&self, first_row: usize, outputs: Range<usize>, sums: Block, panel: &mut [f32]) -> Block {
        let (part, cols) = (&self.part, self.cols);
        let inputs = Block { at: self.inputs.address(first_row, 0), stride: 4 * self.inputs.stride as usize, ..sums };
        let first = outputs.start & !3;
        match self.method {
            Method::Dense(element, factor) => {
                let weights = self.stored(element.bytes(), outputs.clone());
                with_float!(element, F => dense::products::<F>(weights, inputs, cols, sums));
                (0..sums.rows).for_each(|row| simd::scale(sums.row(row).slice_mut(outputs.len()), factor));
                return sums;
            }
            Method::Shorts(round) => {
                let (panel, count) = (Address::of(panel), shorts_panel_rows(cols));
                for start in outputs.clone().step_by(count) {
                    let weights = self.stored(2, start..outputs.end.min(start + count));
                    round(weights, cols, panel);
                    shorts::products(panel, weights.rows, inputs, cols, sums.cols_from(start - outputs.start));
                }
                return sums;
            }
            Method::Panels => {
                for start in (first..outputs.end).step_by(panel_rows(cols)) {
                    let own = start..outputs.end.min(start + panel_rows(cols));
                    let weights = Block { rows: own.len(), ..Block::of(panel, cols) };
                    widen(part, cols, own, weights);
                    dense::products::<f32>(weights, inputs, cols, sums.cols_from(start - first));
                }
            }
            Method::Integers(packing, products) => {
                products(
                    Layout::of(packing).quads(part, cols, first / 4),
                    (outputs.end - first).div_ceil(4),
                    inputs.at,
                    sums,
                );
            }
        }
        sums.cols_from(outputs.start - first)
    }
}

/// What follows the products, for the outputs from `first` on.
#[derive(Clone, Copy)]
struct Epilogue {
    bias: Option<View>,
    activation: Activation,
    scales: Option<View>,
    result: Destination,
    first: usize,
}

impl Epilogue {
    fn finish(&self, row: usize, output: usize, values: &mut [f32], up: Option<&mut [f32]>) {
        let (col, own_row) = (self.first + output, |view: &View| if view.rows == 1 { 0 } else { row });
        let add_bias = |col: usize, values: &mut [f32]| {
            self.bias.inspect(|bias| bias.combine(own_row(bias), col, values, |value, bias| value + bias));
        };
        add_bias(col, values);
        simd::activate(values, self.activation);
        if let Some(up) = up {
            add_bias(self.result.view.cols as usize + col, up);
            values.iter_mut().zip(up).for_each(|(value, up)| *value *= *up);
        }
        self.scales.inspect(|scales| scales.combine(own_row(scales), col, values, |value, scale| value * scale));
        view::deliver(&self.result, row, col, values);
    }
}

impl Plan {
    pub fn linear(&mut self, op: &Linear, result: Destination) {
        let mut prepared: Vec<(Form, View)> = Vec::new();
        let mut epilogue = Epilogue { bias: op.bias, activation: op.activation, scales: op.scales, result, first: 0 };
        for &part in &op.weight.parts {
            let (form, method) = choose(part.format, op);
            let inputs = prepared.iter().find(|(known, _)| *known == form).map(|&(_, inputs)| inputs);
            let inputs = inputs.unwrap_or_else(|| self.prepare(op, form));
            prepared.push((form, inputs));
            self.multiply(Product { part, cols: op.x.cols as usize, method, inputs }, op.weight.gated, epilogue);
            epilogue.first += part.rows as usize >> usize::from(op.weight.gated);
        }
    }

    /// Rounded inputs lie block by block within the rows of each tile.
    fn prepare(&mut self, &Linear { x, norm, .. }: &Linear, form: Form) -> View {
        let (rows, cols) = (x.rows as usize, x.cols as usize);
        let inputs = self.temporary(
            rows,
            match form {
                Form::Floats { .. } => cols.next_multiple_of(8),
                Form::Rounded { as_bytes } => cols / 32 * integer::block_bytes(as_bytes) / 4,
                Form::Shorts => shorts_words(cols),
            },
        );
        let padded = cols.next_multiple_of(if form == Form::Shorts { SHORTS_BLOCK } else { 8 });
        self.each(rows, 16 * cols, &[padded], move |row, mut workspace| {
            let padded = workspace.take(padded);
            let all = Block { at: inputs.address(0, 0), stride: 4 * inputs.stride as usize, rows };
            let (values, padding) = padded.split_at_mut(cols);
            padding.fill(0.0);
            x.read(row, 0, values);
            norm.inspect(|norm| view::normalise(values, norm));
            match form {
                Form::Floats { factor, group } => {
                    simd::scale(values, factor);
                    dense::place(padded, all, row, group);
                }
                Form::Shorts => shorts::place(padded, all, row),
                Form::Rounded { as_bytes } => {
                    let (first, bytes) = (row / TILE * TILE, integer::block_bytes(as_bytes));
                    let (at, stride) =
                        (inputs.address(first, 0) + (row - first) * bytes, TILE.min(rows - first) * bytes);
                    integer::round(values, as_bytes, Block { at, stride, rows: cols / 32 });
                }
            }
        });
        inputs
    }

    fn multiply(&mut self, product: Product, gated: bool, epilogue: Epilogue) {
        let (rows, halves) = (product.inputs.rows as usize, 1 + usize::from(gated));
        let tile_rows = if matches!(product.method, Method::Integers(..)) { TILE } else { FLOAT_INPUTS };
        let (outputs, row_tiles) = (product.part.rows as usize / halves, rows.div_ceil(tile_rows));
        // Loading a weight from memory takes about as long as three multiplications.
        let work = 16 * halves * product.cols * (rows.min(tile_rows) + 2);
        let width = 16 * self.share(outputs.div_ceil(16) * row_tiles, work).min(outputs.div_ceil(16));
        let (tile_outputs, stride) = (tiles::tile_outputs(rows), tiles::sums_stride(rows));
        let (sums, panel) = (rows.min(tile_rows) * stride, product.panel_words());
        self.stage(outputs.div_ceil(width) * row_tiles, &[sums, sums, panel], move |task, mut workspace| {
            let (first_row, first) = (task % row_tiles * tile_rows, task / row_tiles * width);
            let (rows, end) = (first_row..rows.min(first_row + tile_rows), outputs.min(first + width));
            let [sums, up_sums] =
                [(); 2].map(|()| Block { rows: rows.len(), ..Block::of(workspace.take(sums), stride) });
            let panel = workspace.take(panel);
            for start in (first..end).step_by(tile_outputs) {
                let count = tile_outputs.min(end - start);
                let mut tile = |start, sums| product.tile(first_row, start..start + count, sums, panel);
                let (values, up) = (tile(start, sums), gated.then(|| tile(outputs + start, up_sums)));
                for (place, row) in rows.clone().enumerate() {
                    let up = up.map(|up| up.row(place).slice_mut(count));
                    epilogue.finish(row, start, values.row(place).slice_mut(count), up);
                }
            }
        });
    }
}
