//! The host's side of the WGSL pieces in `wgsl/shared`: each method sets what one `#include` needs.

use super::launch::{Launch, Name};
use crate::gpu::Capabilities;
use crate::ops::{
    Activation, Destination, HeadShape, Heads, Levels, MAX_AXES, Matrix, MatrixPart, Memory, PAGE_TOKENS, Packing,
    Pages, Pairing, RowOffset, RowTable, Scales, Strided, View, WeightFormat,
};
use crate::runtime::Tensor;
use crate::tensor::DType;

impl Launch {
    /// Binds a whole tensor that the kernel declares by itself.
    pub(super) fn tensor(self, name: &'static str, tensor: &Tensor) -> Self {
        self.bind(name, Memory::Tensor(tensor.clone()))
    }

    /// Binds a view, with its offset and stride as parameters. That is enough for `#include vector` and
    /// `#include elements`.
    pub(super) fn view(self, name: &'static str, view: &View) -> Self {
        let dtype = view.dtype();
        self.bind(name, view.memory().clone())
            .param(Name(name, "_offset"), view.offset())
            .param(Name(name, "_stride"), view.stride())
            .constant(Name(name, "_width"), 8 * dtype.size() as u32)
            .flag(Name(name, "_narrow"), matches!(dtype, DType::F16 | DType::Bf16))
            .flag(Name(name, "_half"), dtype == DType::F16)
            .flag(Name(name, "_bf16"), dtype == DType::Bf16)
    }

    /// For `#include walk`. The outermost axis needs no extent.
    pub(super) fn walk(self, name: &'static str, walk: &Strided) -> Self {
        const EXTENTS: [&str; MAX_AXES - 1] =
            ["_extent0", "_extent1", "_extent2", "_extent3", "_extent4", "_extent5", "_extent6"];
        const STEPS: [&str; MAX_AXES - 1] = ["_step0", "_step1", "_step2", "_step3", "_step4", "_step5", "_step6"];
        let mut axes = walk.merged_axes();
        let launch = self.param(Name(name, "_outer_step"), axes.pop().map_or(0, |(_, stride)| stride));
        let launch = launch.constant(Name(name, "_inner_axes"), axes.len() as u32);
        axes.into_iter().zip(EXTENTS.into_iter().zip(STEPS)).fold(launch, |launch, ((extent, stride), names)| {
            launch.param(Name(name, names.0), extent).param(Name(name, names.1), stride)
        })
    }

    /// Binds a view that has a row for each of the kernel's, or one for all. Its row `i` starts at `i * {name}_step`.
    pub(super) fn by_row(self, name: &'static str, view: &View) -> Self {
        self.view(name, view).param(Name(name, "_step"), if view.rows() == 1 { 0 } else { view.stride() })
    }

    /// For `#include input`. `whole` says that the kernel reads whole, aligned quads of the view alone.
    pub(super) fn input(self, name: &'static str, view: &View, whole: bool) -> Self {
        let aligned = whole && (view.offset() | view.stride()).is_multiple_of(4);
        self.view(name, view).flag(Name(name, "_aligned"), aligned)
    }

    /// The gain and the epsilon of an RMS norm that the kernel applies to its inputs, under the flag `NORM`.
    pub(super) fn fused_norm(self, norm: Option<(&View, f32)>, whole: bool) -> Self {
        self.optional("NORM", norm, |launch, (gain, eps)| launch.input("gain", gain, whole).float("eps", eps))
    }

    /// For `#include output`, of an f32 view or of a KV cache, which is overwritten.
    pub(super) fn output(self, name: &'static str, view: &View) -> Self {
        self.written(name, &view.clone().into(), view.dtype() == DType::F16, false)
    }

    /// For `#include output`. A launch has at most one destination with an addend, an offset or `as_bits`.
    pub(super) fn destination(self, name: &'static str, destination: &Destination, as_bits: bool) -> Self {
        self.written(name, destination, false, as_bits || destination.view.dtype() != DType::F32)
    }

    fn written(self, name: &'static str, destination: &Destination, is_cache: bool, as_bits: bool) -> Self {
        let Destination { view, accumulates, addend, offset } = destination;
        (self.view(name, view))
            .flag(Name(name, "_cached"), is_cache)
            .flag(Name(name, "_as_bits"), as_bits)
            .flag(Name(name, "_accumulates"), *accumulates)
            .optional(Name(name, "_adds"), addend.as_ref(), |launch, addend| launch.view("addend", addend))
            .optional(Name(name, "_moved"), offset.as_ref(), |launch, RowOffset { position, stride, rows }| {
                launch.view("table_row", position).param("table_stride", *stride).param("table_rows", *rows)
            })
    }

    /// For `#include output result`.
    pub(super) fn result(self, result: &Destination) -> Self {
        self.destination("result", result, false)
    }

    /// For `#include row_table`.
    pub(super) fn row_table(self, rows: &RowTable) -> Self {
        self.view("row_table", &rows.view).tensor("feed", &rows.feed)
    }

    /// For `#include pages`, under the flag `PAGED`.
    pub(super) fn pages(self, pages: Option<&Pages>) -> Self {
        self.constant("PAGE", PAGE_TOKENS).optional("PAGED", pages, |launch, Pages { rows, tables }| {
            launch.row_table(rows).param("tables_offset", tables.offset()).param("tables_stride", tables.stride())
        })
    }

    pub(super) fn head_shape(self, shape: HeadShape) -> Self {
        self.constant("HEADS", shape.heads).constant("KV_HEADS", shape.kv_heads).constant("HEAD_DIM", shape.head_dim)
    }

    /// For `#include head_pairs` and `#include rotation`.
    pub(super) fn rotation(self, heads: &Heads) -> Self {
        let rotation = heads.rotation.as_ref();
        self.constant("ROTARY_DIM", rotation.map_or(0, |rotation| rotation.angles.cols()))
            .flag("ROTATE_HALVES", rotation.is_some_and(|rotation| rotation.pairing == Pairing::Halves))
            .optional("ROTATES", rotation, |launch, rotation| launch.view("angles", &rotation.angles))
            .optional("SCALES_QUERIES", heads.query_scaling, |launch, scaling| {
                launch.float("scaling_rate", scaling.rate).param("scaling_period", scaling.period)
            })
    }

    /// For `#include head_norm`.
    pub(super) fn head_norm(self, heads: &Heads) -> Self {
        self.optional("HEAD_NORM", heads.norm.as_ref(), |launch, norm| {
            (launch.view("gain", &norm.gains).float("eps", norm.eps).flag("VALUE_NORM", norm.of_values))
                .constant("NORM_LOADS", if heads.shape.head_dim.is_multiple_of(64) { 16 } else { 1 })
        })
    }

    /// For `#include activation`.
    pub(super) fn activation(self, activation: Activation) -> Self {
        let launch = match activation {
            Activation::Scale(factor) | Activation::SoftCap(factor) => self.float("activation_factor", factor),
            _ => self,
        };
        (launch.flag("SCALE", matches!(activation, Activation::Scale(_))))
            .flag("SOFT_CAP", matches!(activation, Activation::SoftCap(_)))
            .flag("SILU", activation == Activation::Silu)
            .flag("GELU", activation == Activation::Gelu)
            .flag("GELU_TANH", activation == Activation::GeluTanh)
            .flag("RELU", activation == Activation::Relu)
    }

    /// For `#include weights`.
    pub(super) fn weights(self, matrix: &Matrix, part: &MatrixPart) -> Self {
        let launch = (self.tensor("weights", &part.tensor))
            .constant("COLS", matrix.cols)
            .flag("WHOLE_OCTETS", matrix.cols.is_multiple_of(8))
            .flag("F16", part.format == WeightFormat::F16)
            .flag("F32", part.format == WeightFormat::F32);
        let WeightFormat::Packed(packing) = part.format else {
            return launch.flag("PACKED", false).flag("OFFSETS", false);
        };
        let planes = ["HIGH_AT", "SCALES_AT", "GROUPS_AT", "ROW_WORDS"].into_iter().zip(packing.planes(matrix.cols));
        planes.fold(launch.flag("PACKED", true).packing(packing), |launch, (name, word)| launch.constant(name, word))
    }

    /// What the kernels that read a packing and the one that writes it both need.
    pub(super) fn packing(self, packing: Packing) -> Self {
        let Packing { bits, levels, scales } = packing;
        self.constant("BITS", bits)
            .constant("BLOCKS_A_SCALE_WORD", packing.blocks_a_scale_word())
            .flag("BYTES", bits == 8)
            .flag("NIBBLES", matches!(bits, 4..=6))
            .flag("HIGH_BITS", matches!(bits, 5 | 6))
            .flag("BIT_PAIRS", matches!(bits, 2 | 3))
            .flag("ODD_BIT", matches!(bits, 1 | 3))
            .flag("FROM_MINUS_ONE", levels == Levels::FromMinusOne)
            .flag("NON_LINEAR", levels == Levels::NonLinear)
            .flag("FP8", levels == Levels::Fp8)
            .flag("F16_SCALES", matches!(scales, Scales::F16(_)))
            .flag("GROUPS", packing.has_groups())
            .flag("OFFSETS", packing.has_offsets())
            .flag("HALVES", matches!(scales, Scales::Halves | Scales::AffineHalves))
    }

    /// For `#include reduce`, over `threads`, a power of two.
    pub(super) fn reducing(self, threads: u32, capabilities: Capabilities) -> Self {
        let launch = self.constant("THREADS", threads).flag("ONE_THREAD", threads == 1);
        // A partly filled subgroup is left to workgroup memory.
        let subgroups = capabilities.subgroups.filter(|&(min, _)| threads >= min.max(2));
        launch.optional("SUBGROUPS", subgroups, |launch, (min, max)| {
            launch
                .constant("MIN_WIDTH", min)
                .constant("MAX_SUBGROUPS", threads / min.max(1))
                .flag("FIXED_WIDTH", min == max)
                .flag("ONE_SUBGROUP", threads == min)
        })
    }
}
