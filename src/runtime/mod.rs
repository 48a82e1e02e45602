//! A runtime: its heap, its device and the tensors on both.

mod backend;
mod kernel;
mod loss;
mod matrix;
mod tensor;
mod transfer;
mod wgsl;
mod work;

use std::cell::RefCell;
use std::rc::{Rc, Weak};

pub use backend::Backend;
pub use kernel::Kernel;
pub use loss::{LossPolicy, pending};
pub use matrix::{Matrix, MatrixPart, WeightFormat};
pub use tensor::{DeviceType, Storage, Tensor, TensorData};
pub use transfer::{convert_js, js_bytes};
pub use work::Work;

use crate::base::js_host::warn;
use crate::base::{Error, Result, Signal};
use crate::gpu::{Check, Device, Ledger, RawDevice};
use crate::object::{Heap, Registry, Store};
use crate::{bail, cpu, error};

#[derive(Clone, Debug)]
pub struct RuntimeOptions {
    pub shape_cache_capacity: usize,
    /// Plans that each model and each captured function keeps.
    pub plan_cache_capacity: usize,
    pub pipeline_cache_capacity: usize,
    pub loss_policy: LossPolicy,
    pub memory_budget: Option<u64>,
}

impl Default for RuntimeOptions {
    fn default() -> Self {
        Self {
            shape_cache_capacity: 256,
            plan_cache_capacity: 32,
            pipeline_cache_capacity: 256,
            loss_policy: LossPolicy::Dispose,
            memory_budget: None,
        }
    }
}

/// Clones share one runtime.
#[derive(Clone)]
pub struct Runtime(Rc<RuntimeState>);

/// For an object of the runtime that needs the runtime: a strong reference would keep both alive for good.
pub struct WeakRuntime(Weak<RuntimeState>);

impl WeakRuntime {
    pub fn upgrade(&self) -> Result<Runtime> {
        self.0.upgrade().map(Runtime).ok_or_else(|| error!(Disposed, "the runtime has already been disposed"))
    }
}

struct RuntimeState {
    options: RuntimeOptions,
    store: Rc<Store>,
    tensor_cache: Registry<TensorData>,
    /// Copies from the GPU into host tensors that may not have arrived.
    downloads: RefCell<Vec<Check>>,
    /// Outlives loss and disposal, when a bug report needs it most.
    last_device: RefCell<Option<RawDevice>>,
    ledger: Rc<Ledger>,
    device: RefCell<Option<Device>>,
    /// A model's own runtime may have this in place of a GPU.
    cpu: Option<cpu::Device>,
    loss: loss::LossState,
    disposed: Signal,
}

impl Runtime {
    /// A runtime with no device yet.
    pub fn new(options: RuntimeOptions) -> Self {
        Self::assemble(Rc::new(Ledger::new(options.memory_budget)), None, options)
    }

    /// A runtime whose tensors are in the memory of the CPU's module. Only models run on one.
    pub fn on_cpu(raw: cpu::RawCpu, options: RuntimeOptions) -> Self {
        let ledger = Rc::new(Ledger::within(raw.capacity() as u64, options.memory_budget));
        Self::assemble(ledger.clone(), Some(cpu::Device::new(raw, ledger)), options)
    }

    fn assemble(ledger: Rc<Ledger>, cpu: Option<cpu::Device>, options: RuntimeOptions) -> Self {
        Self(Rc::new(RuntimeState {
            store: Rc::new(Store::new(Heap::default(), options.shape_cache_capacity)),
            tensor_cache: Registry::default(),
            downloads: RefCell::default(),
            last_device: RefCell::default(),
            ledger,
            cpu,
            device: RefCell::default(),
            loss: loss::LossState::new(options.loss_policy),
            disposed: Signal::default(),
            options,
        }))
    }

    /// A runtime on a device of its own.
    pub async fn with_new_device(options: RuntimeOptions) -> Result<Self> {
        let runtime = Self::new(options);
        runtime.attach(crate::gpu::request_device().await?, true)?;
        Ok(runtime)
    }

    pub fn downgrade(&self) -> WeakRuntime {
        WeakRuntime(Rc::downgrade(&self.0))
    }

    pub fn options(&self) -> &RuntimeOptions {
        &self.0.options
    }

    pub fn heap(&self) -> &Heap {
        self.0.store.heap()
    }

    /// The app's references, the shape cache and the global functions.
    pub fn store(&self) -> &Rc<Store> {
        &self.0.store
    }

    pub fn tensor_cache(&self) -> Result<&Registry<TensorData>> {
        self.disposed().check().map(|()| &self.0.tensor_cache)
    }

    /// The device that the runtime has or last had.
    pub fn last_device(&self) -> Option<RawDevice> {
        self.0.last_device.borrow().clone()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Fires on disposal.
    pub fn disposed(&self) -> &Signal {
        &self.0.disposed
    }

    /// Makes `raw` the runtime's device, in place of a lost one or of none. Disposal destroys it if it is `owned`.
    pub fn attach(&self, raw: RawDevice, owned: bool) -> Result<()> {
        self.disposed().check()?;
        if self.0.device.borrow().as_ref().is_some_and(|device| device.closed().check().is_ok()) {
            bail!(InvalidArgument, "expected a runtime without a working device, found one that has it");
        }
        let state = Rc::downgrade(&self.0);
        let on_loss = move |loss| state.upgrade().map_or((), |state| Self(state).handle_loss(loss));
        let device = Device::new(raw, owned, self.0.ledger.clone(), self.options().pipeline_cache_capacity, on_loss)?;
        self.0.last_device.replace(Some(device.raw().clone()));
        self.0.device.replace(Some(device));
        Ok(())
    }

    pub fn cpu(&self) -> Option<&cpu::Device> {
        self.0.cpu.as_ref()
    }

    /// The working GPU.
    pub fn device(&self) -> Result<Device> {
        self.disposed().check()?;
        let Some(device) = self.0.device.borrow().clone() else {
            bail!(WebGpuUnavailable, "expected a runtime with a device, found a host-only one: call initWebGPU first");
        };
        self.note_demand(&device);
        device.closed().check()?;
        Ok(device)
    }

    /// Releases every object, frees all GPU memory and fails pending work with `disposed`. It may be called again.
    pub fn dispose(&self) {
        self.dispose_because(error!(Disposed, "the runtime has already been disposed"));
    }

    fn dispose_because(&self, reason: Error) {
        self.0.disposed.fire(reason.clone());
        self.0.loss.clear_listeners();
        if let Some(device) = self.0.device.take() {
            device.close(reason.clone());
        }
        self.cpu().inspect(|device| device.close(reason.clone()));
        self.0.tensor_cache.clear();
        self.0.downloads.take();
        if self.0.store.close(reason).is_err() {
            warn("Holdfast disposed of a runtime, and the dispose method of an object in one of its scopes threw");
        }
    }
}
