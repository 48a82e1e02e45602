//! A test bench: operands set among guard values, and a list of the cases that failed.

use half::{bf16, f16};
use holdfast::backend::webgpu::Planner;
use holdfast::backend::webgpu::kernels::{Matrix, MatrixPart, Program, View, WeightFormat};
use holdfast::base::Result;
use holdfast::gpu::{Batch, Capabilities};
use holdfast::runtime::{Runtime, RuntimeOptions, Tensor};
use holdfast::tensor::DType;

/// Around an output. It is exact in f16.
const GUARD: f64 = -12288.0;
/// Guard rows above and below an operand, and guard columns on each side.
const MARGIN: u32 = 4;

pub type Rows = Vec<Vec<f64>>;

pub struct Bench {
    pub runtime: Runtime,
    pub random: fastrand::Rng,
    failures: Vec<String>,
}

/// A matrix inside a larger tensor.
pub struct Operand {
    pub view: View,
    pub values: Rows,
    tensor: Tensor,
}

impl Bench {
    pub async fn new() -> Self {
        let runtime = Runtime::with_new_device(RuntimeOptions::default()).await.unwrap();
        Self { runtime, random: fastrand::Rng::with_seed(7), failures: Vec::new() }
    }

    /// The forms that this adapter can run. Every adapter that the tests run on has subgroups.
    pub fn forms(&self) -> Vec<(&'static str, Capabilities)> {
        let own = self.runtime.device().unwrap().capabilities();
        assert!(own.subgroups.is_some(), "expected an adapter with subgroups");
        // A software adapter takes seconds to compile each deep tile, so there only `deep_tiles` has them.
        let workgroup_bytes = if own.software { Capabilities::BASELINE.workgroup_bytes } else { own.workgroup_bytes };
        let mut forms = vec![
            ("software", Capabilities { software: true, ..Capabilities::BASELINE }),
            ("baseline", Capabilities::BASELINE),
            ("subgroups", Capabilities { software: false, subgroup_matrices: false, workgroup_bytes, ..own }),
        ];
        forms.extend(own.subgroup_matrices.then_some(("matrices", own)));
        forms
    }

    /// The form of a real GPU with all the workgroup memory that this adapter has.
    pub fn deep_tiles(&self) -> (&'static str, Capabilities) {
        let own = self.runtime.device().unwrap().capabilities();
        assert!(own.workgroup_bytes >= 32768, "expected an adapter with 32 KiB of workgroup memory");
        ("deep tiles", Capabilities { software: false, subgroup_matrices: false, ..own })
    }

    /// Numbers in -1 to 1 that bf16 and f16 hold exactly.
    pub fn random_rows(&mut self, rows: u32, cols: u32) -> Rows {
        (0..rows).map(|_| (0..cols).map(|_| f64::from(self.random.i32(-128..=128)) / 128.0).collect()).collect()
    }

    pub fn tensor(&self, shape: &[u32], dtype: DType, values: impl IntoIterator<Item = f64>) -> Tensor {
        let encode = |value: f64| match dtype {
            DType::Bf16 => bf16::from_f64(value).to_le_bytes().to_vec(),
            DType::F16 => f16::from_f64(value).to_le_bytes().to_vec(),
            DType::U32 => (value as u32).to_le_bytes().to_vec(),
            _ => (value as f32).to_le_bytes().to_vec(),
        };
        let tensor = self.runtime.zeros(shape, dtype, "a test").unwrap();
        let mut bytes: Vec<u8> = values.into_iter().flat_map(encode).collect();
        bytes.resize(bytes.len().next_multiple_of(4), 0xff);
        tensor.buffer().unwrap().write(0, &bytes).unwrap();
        tensor
    }

    pub fn dense(&self, values: &Rows, dtype: DType) -> View {
        View::of(&self.tensor(&[values.len() as u32, values[0].len() as u32], dtype, values.concat())).unwrap()
    }

    /// Random values among NaNs, which spoil the result of a kernel that reads out of bounds.
    pub fn input(&mut self, rows: u32, cols: u32, dtype: DType) -> Operand {
        let values = self.random_rows(rows, cols);
        self.among(f64::NAN, values, dtype)
    }

    /// Random values among guards.
    pub fn output(&mut self, rows: u32, cols: u32, dtype: DType) -> Operand {
        let values = self.random_rows(rows, cols);
        self.among(GUARD, values, dtype)
    }

    pub fn among(&self, guard: f64, values: Rows, dtype: DType) -> Operand {
        let (rows, cols) = (values.len() as u32, values[0].len() as u32);
        let shape = [rows + 2 * MARGIN, cols + 2 * MARGIN];
        let tensor = self.tensor(&shape, dtype, framed(&values, guard));
        let view = View::of(&tensor).unwrap().slice_rows(MARGIN, rows).unwrap().slice_cols(MARGIN, cols).unwrap();
        Operand { view, values, tensor }
    }

    /// `parts` gives the stored rows of each part.
    pub fn matrix(&self, parts: &[Rows], format: WeightFormat, gated: bool) -> Matrix {
        let dtype = match format {
            WeightFormat::Bf16 => DType::Bf16,
            WeightFormat::F16 => DType::F16,
            _ => DType::F32,
        };
        let cols = parts[0][0].len() as u32;
        let part = |rows: &Rows| {
            let tensor = self.tensor(&[rows.len() as u32, cols], dtype, rows.concat());
            MatrixPart { tensor, format, rows: rows.len() as u32 }
        };
        Matrix { cols, gated, parts: parts.iter().map(part).collect() }
    }

    pub async fn run(&self, form: Capabilities, record: impl FnOnce(&mut Program) -> Result<()>) {
        let device = self.runtime.device().unwrap();
        let own = device.capabilities();
        device.restrict(form);
        let plan = Planner::new(&self.runtime).unwrap().plan((), record).await.unwrap();
        device.restrict(own);
        let mut batch = Batch::new(&device).unwrap();
        plan.encode(&mut batch);
        batch.submit().await.unwrap();
    }

    pub async fn bytes(tensor: &Tensor) -> Vec<u8> {
        tensor.buffer().unwrap().read(0, tensor.byte_length()).await.unwrap().to_vec()
    }

    /// Notes a failure unless the output is within `tolerance * (1 + |expected|)` and its guards are untouched.
    pub async fn compare(&mut self, case: &str, output: &Operand, expected: &Rows, tolerance: f64) {
        let bytes = Self::bytes(&output.tensor).await;
        let found: Vec<f64> = match output.tensor.dtype() {
            DType::F16 => bytes.chunks(2).map(|half| f16::from_le_bytes([half[0], half[1]]).into()).collect(),
            _ => bytemuck::pod_collect_to_vec::<u8, f32>(&bytes).into_iter().map(f64::from).collect(),
        };
        let (expected, width) = (framed(expected, GUARD), output.tensor.shape()[1] as usize);
        assert_eq!(found.len(), expected.len(), "{case}");
        let agrees = |at: &usize| match expected[*at] {
            GUARD => found[*at] == GUARD,
            value => (found[*at] - value).abs() <= tolerance * (1.0 + value.abs()),
        };
        if let Some(at) = (0..found.len()).find(|at| !agrees(at)) {
            let [row, col] = [at / width, at % width].map(|index| index as i64 - i64::from(MARGIN));
            self.fail(format!("{case}: expected {} at [{row}, {col}], found {}", expected[at], found[at]));
        }
    }

    pub fn fail(&mut self, failure: String) {
        self.failures.push(failure);
    }

    pub fn finish(self) {
        self.runtime.dispose();
        assert!(self.failures.is_empty(), "{} cases failed:\n{}", self.failures.len(), self.failures.join("\n"));
    }
}

fn framed(values: &Rows, guard: f64) -> Vec<f64> {
    let side = vec![guard; MARGIN as usize];
    let edge = vec![guard; (values[0].len() + 2 * side.len()) * MARGIN as usize];
    let inside = values.iter().flat_map(|row| [&side[..], row, &side].concat());
    edge.iter().copied().chain(inside).chain(edge.iter().copied()).collect()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn rms_norm(row: &[f64], gain: &[f64], eps: f64) -> Vec<f64> {
    let scale = (dot(row, row) / row.len() as f64 + eps).sqrt().recip();
    row.iter().zip(gain).map(|(value, gain)| value * scale * gain).collect()
}

pub fn add(a: &Rows, b: &Rows) -> Rows {
    a.iter().zip(b).map(|(a, b)| a.iter().zip(b).map(|(a, b)| a + b).collect()).collect()
}
