//! A test bench: runs a program on a device and on the interpreter, with its operands set among guard values.

use std::cell::OnceCell;
use std::ops::Range;

use holdfast::backend::{Executor, Planner};
use holdfast::base::Result;
use holdfast::gpu::Capabilities;
use holdfast::ops::{
    HostMatrix, Interpreter, Levels, Matrix, MatrixPart, Output, Packing, Pages, Program, Row, RowTable, View,
    WeightFormat,
};
use holdfast::runtime::{Runtime, RuntimeOptions, Tensor};
use holdfast::tensor::DType;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(inline_js = "export const start = async (relaxed, threads) =>
    (await import('/dist/cpu/device.js')).CpuDevice.start({ relaxed, threads });")]
extern "C" {
    /// The test runner serves the project's folder.
    async fn start(relaxed: bool, threads: u32) -> JsValue;
}

/// Around an output. It is exact in f16.
const GUARD: f64 = -12288.0;
/// Guard rows above and below an operand, and guard columns on each side.
const MARGIN: u32 = 4;

/// Capabilities to keep to, with the name that failures give them.
pub type Tier = (&'static str, Capabilities);

pub const SOFTWARE: Tier = ("software", Capabilities { software: true, ..Capabilities::BASELINE });
pub const BASELINE: Tier = ("baseline", Capabilities::BASELINE);

pub struct Bench {
    pub runtime: Runtime,
    pub random: fastrand::Rng,
    /// Holds what every tensor was made with.
    pub host: Interpreter,
    name: String,
    failures: Vec<String>,
}

/// A matrix inside a larger tensor.
pub struct Operand {
    pub view: View,
    tensor: Tensor,
}

impl Bench {
    /// All tests share one device, and so its compiled shaders.
    pub async fn new() -> Self {
        thread_local!(static SHARED: OnceCell<Runtime> = const { OnceCell::new() });
        let runtime = match SHARED.with(|shared| shared.get().cloned()) {
            Some(runtime) => runtime,
            None => {
                let runtime = Runtime::with_new_device(RuntimeOptions::default()).await.unwrap();
                let Capabilities { software, subgroup_matrices, .. } = runtime.device().unwrap().capabilities();
                assert!(software || subgroup_matrices, "expected a GPU with subgroup matrices, or a software adapter");
                runtime
            }
        };
        SHARED.with(|shared| drop(shared.set(runtime.clone())));
        Self::on(runtime, "WebGPU".into())
    }

    fn on(runtime: Runtime, name: String) -> Self {
        Self { runtime, random: fastrand::Rng::with_seed(7), host: Interpreter::default(), name, failures: Vec::new() }
    }

    /// A bench on one build of the CPU's module, whose reference rounds inputs as that does.
    pub async fn on_cpu(relaxed: bool, threads: u32) -> Self {
        fn shorts(packing: Packing) -> Option<u32> {
            (packing.levels != Levels::Fp8).then_some(16)
        }
        fn bytes(packing: Packing) -> Option<u32> {
            if packing.bits < 8 && packing.levels != Levels::NonLinear { Some(8) } else { shorts(packing) }
        }
        let runtime = Runtime::on_cpu(start(relaxed, threads).await.unchecked_into(), RuntimeOptions::default());
        let mut bench = Self::on(runtime, format!("the CPU with {threads} threads, relaxed SIMD: {relaxed}"));
        bench.host.input_bits = Some(if relaxed { bytes } else { shorts });
        bench
    }

    pub async fn cpus() -> [Self; 2] {
        [Self::on_cpu(true, 3).await, Self::on_cpu(false, 1).await]
    }

    pub async fn each() -> impl Iterator<Item = Self> {
        [Self::new().await].into_iter().chain(Self::cpus().await)
    }

    pub fn is_cpu(&self) -> bool {
        self.runtime.cpu().is_some()
    }

    /// Those of a GPU's [`tiers`](Self::tiers), or the CPU's only one.
    pub fn some_tiers(&self, places: Range<usize>) -> Vec<Tier> {
        if self.is_cpu() { self.tiers() } else { self.tiers()[places].into() }
    }

    /// The tiers that this adapter can run. A software adapter has no subgroup matrices, as `npm test` says.
    pub fn tiers(&self) -> Vec<Tier> {
        if self.is_cpu() {
            return vec![BASELINE];
        }
        let own = self.runtime.device().unwrap().capabilities();
        assert!(own.subgroups.is_some(), "expected an adapter with subgroups");
        // A software adapter takes seconds to compile each deep tile, so there only `deep_tiles` has them.
        let workgroup_bytes = if own.software { Capabilities::BASELINE.workgroup_bytes } else { own.workgroup_bytes };
        let subgroups = Capabilities { software: false, subgroup_matrices: false, workgroup_bytes, ..own };
        let mut tiers = vec![SOFTWARE, BASELINE, ("subgroups", subgroups)];
        tiers.extend(own.subgroup_matrices.then_some(("subgroup matrices", own)));
        tiers
    }

    /// The tier of a real GPU with all the workgroup memory that this adapter has.
    pub fn deep_tiles(&self) -> Tier {
        if self.is_cpu() {
            return BASELINE;
        }
        let own = self.runtime.device().unwrap().capabilities();
        assert!(own.workgroup_bytes >= 32768, "expected an adapter with 32 KiB of workgroup memory");
        ("deep tiles", Capabilities { software: false, subgroup_matrices: false, ..own })
    }

    /// Numbers in -1 to 1 that bf16 and f16 hold exactly.
    pub fn random_rows(&mut self, rows: u32, cols: u32) -> HostMatrix {
        (0..rows).map(|_| (0..cols).map(|_| f64::from(self.random.i32(-128..=128)) / 128.0).collect()).collect()
    }

    /// The same with all the bits of an f32. Sums of the others are exact, and so the same in any order.
    pub fn inexact_rows(&mut self, rows: u32, cols: u32) -> HostMatrix {
        (0..rows).map(|_| (0..cols).map(|_| f64::from(2.0 * self.random.f32() - 1.0)).collect()).collect()
    }

    pub fn inexact_input(&mut self, rows: u32, cols: u32) -> View {
        let values = self.inexact_rows(rows, cols);
        self.among_nans(&values, DType::F32)
    }

    /// A tensor whose `values` its dtype holds exactly.
    pub fn tensor(&mut self, shape: &[u32], dtype: DType, values: &[f64]) -> Tensor {
        let tensor = self.runtime.zeros(shape, dtype, "a test").unwrap();
        self.fill(&tensor, values);
        tensor
    }

    /// Sets a tensor's contents, on the device and on the host.
    pub fn fill(&mut self, tensor: &Tensor, values: &[f64]) {
        let mut bytes = vec![0xff; tensor.byte_length().next_multiple_of(4) as usize];
        tensor.dtype().encode(values.iter().copied(), &mut bytes);
        tensor.write(0, &bytes).unwrap();
        self.host.store(tensor, 0, values);
    }

    pub fn dense(&mut self, values: &HostMatrix, dtype: DType) -> View {
        View::of(&self.tensor(&[values.len() as u32, values[0].len() as u32], dtype, &values.concat())).unwrap()
    }

    /// A row table, with each slot's page table and the token that it sampled last.
    pub fn pages(&mut self, rows: &[Row], tables: &[Vec<u32>], feed: &[u32]) -> Pages {
        let words: Vec<f64> =
            [bytemuck::cast_slice(rows), &tables.concat()].concat().into_iter().map(f64::from).collect();
        let all = self.dense(&vec![words], DType::U32);
        let part = |start, rows, cols| all.slice_cols(start, rows * cols).unwrap().reshape(rows, cols).unwrap();
        let feed = self.tensor(&[feed.len() as u32], DType::U32, &feed.iter().map(|&id| id.into()).collect::<Vec<_>>());
        Pages {
            rows: RowTable { view: part(0, rows.len() as u32, Row::WORDS), feed },
            tables: part(rows.len() as u32 * Row::WORDS, tables.len() as u32, tables[0].len() as u32),
        }
    }

    /// Random values among NaNs, which spoil the result of a kernel that reads out of bounds.
    pub fn input(&mut self, rows: u32, cols: u32, dtype: DType) -> View {
        let values = self.random_rows(rows, cols);
        self.among_nans(&values, dtype)
    }

    /// Random values among guards.
    pub fn output(&mut self, rows: u32, cols: u32, dtype: DType) -> Operand {
        let values = self.random_rows(rows, cols);
        self.among(GUARD, &values, dtype)
    }

    pub fn among_nans(&mut self, values: &HostMatrix, dtype: DType) -> View {
        self.among(f64::NAN, values, dtype).view
    }

    fn among(&mut self, guard: f64, values: &HostMatrix, dtype: DType) -> Operand {
        let (rows, cols) = (values.len() as u32, values[0].len() as u32);
        let shape = [rows + 2 * MARGIN, cols + 2 * MARGIN];
        let tensor = self.tensor(&shape, dtype, &framed(values, guard));
        let view = View::of(&tensor).unwrap().slice_rows(MARGIN, rows).unwrap().slice_cols(MARGIN, cols).unwrap();
        Operand { view, tensor }
    }

    /// `parts` gives the stored rows of each part.
    pub fn matrix(&mut self, parts: &[HostMatrix], format: WeightFormat, gated: bool) -> Matrix {
        let dtype = match format {
            WeightFormat::Bf16 => DType::Bf16,
            WeightFormat::F16 => DType::F16,
            _ => DType::F32,
        };
        let cols = parts[0][0].len() as u32;
        let part = |rows: &HostMatrix| {
            let tensor = self.tensor(&[rows.len() as u32, cols], dtype, &rows.concat());
            MatrixPart { tensor, format, rows: rows.len() as u32 }
        };
        Matrix { cols, gated, parts: parts.iter().map(part).collect() }
    }

    /// Runs what `record` adds to a program on the device alone.
    pub async fn run(&self, (_, tier): Tier, record: impl FnOnce(&mut Program) -> Result<()>) {
        let gpu = self.runtime.device().ok().map(|device| (device.capabilities(), device));
        gpu.iter().for_each(|(_, device)| device.restrict(tier));
        let plan = Planner::new(&self.runtime).unwrap().plan((), &[], record).await;
        gpu.iter().for_each(|(own, device)| device.restrict(*own));
        let mut commands = Executor::of(&self.runtime).unwrap().commands().unwrap();
        commands.run(&plan.unwrap());
        commands.submit().await.unwrap();
    }

    /// The bits of the first row of what `record` returns, on the device.
    pub async fn first_row(
        &mut self,
        tier: Tier,
        cols: u32,
        record: impl FnOnce(&mut Program) -> Result<View>,
    ) -> Vec<u64> {
        let tensor = self.runtime.zeros(&[cols], DType::F32, "a test").unwrap();
        self.run(tier, |program| {
            let first = record(program)?.slice_rows(0, 1)?;
            program.copy(&first, Output::Into(&View::of(&tensor)?)).map(drop)
        })
        .await;
        Self::read(&tensor).await.into_iter().map(f64::to_bits).collect()
    }

    /// Runs it on the interpreter alone.
    pub fn interpret(&mut self, record: impl FnOnce(&mut Program) -> Result<()>) {
        let mut program = Program::new(u64::MAX);
        record(&mut program).unwrap();
        self.host.run(&program);
    }

    /// The elements of a tensor on the device.
    pub async fn read(tensor: &Tensor) -> Vec<f64> {
        tensor.dtype().decode(&tensor.read(tensor.byte_length()).unwrap().await.unwrap().to_vec()).collect()
    }

    /// Notes a failure for each tier on which an output is not within its `tolerance * (1 + |expected|)` of the
    /// interpreter's, or has its guards touched. The outputs end as they began.
    pub async fn check(
        &mut self,
        case: &str,
        tiers: &[Tier],
        outputs: &[(&Operand, f64)],
        record: impl Fn(&mut Program) -> Result<View>,
    ) {
        let contents = |host: &Interpreter| -> Vec<_> {
            outputs
                .iter()
                .map(|(output, _)| host.load(&output.tensor, output.tensor.element_count() as usize))
                .collect()
        };
        let before = contents(&self.host);
        self.interpret(|program| record(program).map(drop));
        let expected = contents(&self.host);
        for &tier in tiers {
            self.run(tier, |program| record(program).map(drop)).await;
            for (index, &(output, tolerance)) in outputs.iter().enumerate() {
                assert_ne!(expected[index], before[index], "{case}: the reference wrote nothing to output {index}");
                self.compare(&format!("{}: {case}, output {index}", tier.0), output, &expected[index], tolerance).await;
                self.fill(&output.tensor, &before[index]);
            }
        }
    }

    async fn compare(&mut self, case: &str, output: &Operand, expected: &[f64], tolerance: f64) {
        let (found, width) = (Self::read(&output.tensor).await, output.tensor.shape()[1] as usize);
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
        if self.is_cpu() {
            self.runtime.dispose();
        }
        let (count, name) = (self.failures.len(), self.name);
        assert!(count == 0, "{count} cases failed on {name}:\n{}", self.failures.join("\n"));
    }
}

fn framed(values: &HostMatrix, guard: f64) -> Vec<f64> {
    let side = vec![guard; MARGIN as usize];
    let edge = vec![guard; (values[0].len() + 2 * side.len()) * MARGIN as usize];
    let inside = values.iter().flat_map(|row| [&side[..], row, &side].concat());
    edge.iter().copied().chain(inside).chain(edge.iter().copied()).collect()
}
