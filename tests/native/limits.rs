//! Holds the launches of a program to what a device allows. The limits are WebGPU's defaults, but for the two that
//! [`Capabilities`] has, since Holdfast asks for no more of the others.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::{LazyLock, Mutex};

use holdfast::backend::webgpu::{Launch, Lowered, lower};
use holdfast::base::Result;
use holdfast::gpu::{Access, Capabilities};
use holdfast::ops::{Memory, Program};
use naga::valid::{ValidationFlags, Validator};
use xxhash_rust::xxh64::xxh64;

const MAX_STORAGE_BUFFERS: usize = 8;
const MAX_WORKGROUPS: u32 = 65535;
const MAX_INVOCATIONS: u32 = 256;
const MAX_WORKGROUP_SIZE: [u32; 3] = [256, 256, 64];

/// Constants that only bound loops or place data. Shaders that differ in nothing else are validated once.
const PLAIN_SIZES: [&str; 9] =
    ["COLS", "HIGH_AT", "SCALES_AT", "GROUPS_AT", "ROW_WORDS", "STEPS", "VOCAB", "HEADS", "KV_HEADS"];

/// A device for each choice that lowering can make.
pub fn tiers() -> [(&'static str, Capabilities); 10] {
    let baseline = Capabilities::BASELINE;
    let card = Capabilities { max_binding_bytes: (2 << 30) - 4, workgroup_bytes: 49152, ..baseline };
    let with_subgroups = |least, most| Capabilities { subgroups: Some((least, most)), ..card };
    [
        ("default limits", baseline),
        ("a phone", Capabilities { subgroups: Some((16, 128)), ..baseline }),
        ("a software adapter", Capabilities { software: true, workgroup_bytes: 32768, ..with_subgroups(4, 4) }),
        ("a card without subgroups", Capabilities { workgroup_bytes: 32768, ..card }),
        ("a card with subgroups", with_subgroups(32, 32)),
        ("integers with default limits", Capabilities { integer_dots: true, ..baseline }),
        ("integers on a phone", Capabilities { integer_dots: true, subgroups: Some((16, 128)), ..baseline }),
        ("integers on a card", Capabilities { integer_dots: true, ..with_subgroups(32, 32) }),
        ("subgroup matrices", Capabilities { subgroup_matrices: true, ..with_subgroups(32, 32) }),
        ("subgroup matrices of two widths", Capabilities { subgroup_matrices: true, ..with_subgroups(32, 64) }),
    ]
}

struct Kernel {
    storage: Vec<(String, Access)>,
    workgroup_bytes: u32,
}

/// The workgroup memory of the shaders that any test has validated, by a hash of their code without [`PLAIN_SIZES`].
static VALIDATED: LazyLock<Mutex<HashMap<u64, u32>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
pub struct Checker {
    /// By a hash of their variant. Comparing each launch's constants by name would take a fifth of the time.
    kernels: HashMap<u64, Rc<Kernel>>,
}

impl Checker {
    /// Panics with `case` unless the program that `record` makes can run on `device`.
    pub fn check(&mut self, case: &str, device: Capabilities, record: impl FnOnce(&mut Program) -> Result<()>) {
        let mut program = Program::new(device.max_binding_bytes);
        self.check_lowered(case, device, record(&mut program).and_then(|()| lower(&program, device)));
    }

    pub fn check_lowered(&mut self, case: &str, device: Capabilities, lowered: Result<Lowered>) {
        let lowered = lowered.unwrap_or_else(|error| panic!("{case}: {error}"));
        assert!(!lowered.launches.is_empty(), "{case}: nothing runs");
        for launch in &lowered.launches {
            let kernel = self.kernel(case, launch);
            let (name, grid) = (launch.name(), launch.workgroups());
            assert!(
                grid.iter().all(|side| (1..=MAX_WORKGROUPS).contains(side)),
                "{case}: {name} has a grid of {grid:?}"
            );
            let bytes = kernel.workgroup_bytes;
            assert!(bytes <= device.workgroup_bytes, "{case}: {name} takes {bytes} bytes of workgroup memory");
            check_bindings(case, device, &lowered, launch, &kernel);
        }
    }

    fn kernel(&mut self, case: &str, launch: &Launch) -> Rc<Kernel> {
        let variant = self.kernels.hasher().hash_one(launch.variant());
        if let Some(known) = self.kernels.get(&variant) {
            return known.clone();
        }
        let (shader, names) = launch.shader().unwrap_or_else(|error| panic!("{case}: {error}"));
        assert!(names.len() <= MAX_STORAGE_BUFFERS, "{case}: {} binds {names:?}", shader.name);
        let is_plain_size = |line: &str| {
            line.strip_prefix("const ")
                .and_then(|line| line.split_once(' '))
                .is_some_and(|(name, _)| PLAIN_SIZES.contains(&name))
        };
        let (constants, body) = shader.code.split_once("struct Params").unwrap();
        let lines = constants.lines().filter(|line| !is_plain_size(line));
        let key = lines.chain([body]).fold(0, |hash, text| xxh64(text.as_bytes(), hash));
        let known = VALIDATED.lock().unwrap().get(&key).copied();
        let workgroup_bytes = known.unwrap_or_else(|| validate(case, &shader.code));
        VALIDATED.lock().unwrap().insert(key, workgroup_bytes);
        let storage = names.into_iter().zip(shader.bindings.unwrap().into_iter().skip(1)).collect();
        let kernel = Rc::new(Kernel { storage, workgroup_bytes });
        self.kernels.insert(variant, kernel.clone());
        kernel
    }
}

fn check_bindings(case: &str, device: Capabilities, lowered: &Lowered, launch: &Launch, kernel: &Kernel) {
    let mut bound = Vec::new();
    for (name, access) in &kernel.storage {
        let (memory, bytes) = match launch.memory(name).unwrap_or_else(|error| panic!("{case}: {error}")) {
            Memory::Tensor(tensor) => (Ok(tensor.handle()), tensor.byte_length()),
            Memory::Scratch(index) => (Err(*index), lowered.scratch.sizes()[*index]),
        };
        let kernel = launch.name();
        assert!((1..=device.max_binding_bytes).contains(&bytes), "{case}: {name} of {kernel} has {bytes} bytes");
        let written = *access == Access::Write;
        let clashes = bound.iter().any(|&(other, also_written)| other == memory && (written || also_written));
        assert!(!clashes, "{case}: {kernel} binds the memory of {name} twice, and writes it");
        bound.push((memory, written));
    }
}

/// Validates a shader with naga, and returns its workgroup memory.
fn validate(case: &str, code: &str) -> u32 {
    // naga has no subgroup matrices of Chromium's kind. Their kernel has no workgroup memory.
    if code.contains("enable chromium_experimental_subgroup_matrix") {
        assert!(!code.contains("var<workgroup>"), "{case}: this workgroup memory goes unchecked\n{code}");
        return 0;
    }
    // naga has subgroups without this directive, and refuses it.
    let code = &code.replace("enable subgroups;", "");
    let module =
        naga::front::wgsl::parse_str(code).unwrap_or_else(|error| panic!("{case}: {}", error.emit_to_string(code)));
    let features = naga::valid::Capabilities::SUBGROUP | naga::valid::Capabilities::SHADER_FLOAT16;
    let info = Validator::new(ValidationFlags::all(), features).validate(&module);
    let info = info.unwrap_or_else(|error| panic!("{case}: {}", error.emit_to_string(code)));

    let size = module.entry_points[0].workgroup_size;
    let fits = size.iter().zip(MAX_WORKGROUP_SIZE).all(|(&side, most)| side <= most);
    assert!(fits && size.iter().product::<u32>() <= MAX_INVOCATIONS, "{case}: a workgroup of {size:?}\n{code}");
    let used = module.global_variables.iter().filter(|&(handle, variable)| {
        variable.space == naga::AddressSpace::WorkGroup && !info.get_entry_point(0)[handle].is_empty()
    });
    used.map(|(_, variable)| module.types[variable.ty].inner.size(module.to_ctx()).next_multiple_of(16)).sum()
}
