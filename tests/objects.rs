//! Objects on a real WebGPU device: nothing is freed under its owner.
#![cfg(target_arch = "wasm32")]

use std::rc::Rc;

use holdfast::base::Code;
use holdfast::gpu::{Access, Batch, Buffer, Dispatch, Shader};
use holdfast::runtime::{DeviceType, LossPolicy, Runtime, RuntimeOptions, Tensor};
use holdfast::tensor::DType;
use wasm_bindgen_test::{wasm_bindgen_test, wasm_bindgen_test_configure};

wasm_bindgen_test_configure!(run_in_browser);

fn words(runtime: &Runtime, values: &[u32]) -> Tensor {
    let tensor = runtime.empty(&[values.len() as u32], DType::U32, DeviceType::Gpu).unwrap();
    runtime.write_bytes(&tensor, &bytemuck::cast_slice::<_, u8>(values).into()).unwrap();
    tensor
}

async fn read(runtime: &Runtime, tensor: &Tensor) -> Vec<u32> {
    bytemuck::pod_collect_to_vec(&runtime.read_bytes(tensor).unwrap().await.unwrap().to_vec())
}

/// A shader of its own for each `factor`.
fn add_multiple(factor: u32) -> Rc<Shader> {
    let code = format!(
        "@group(0) @binding(0) var<storage, read> x: u32;
         @group(0) @binding(1) var<storage, read_write> sum: u32;
         @compute @workgroup_size(1) fn main() {{ sum += x * {factor}; }}"
    );
    let bindings = Some(vec![Access::Read, Access::Write]);
    Rc::new(Shader { name: format!("add {factor} times"), code, entry_point: None, bindings })
}

#[wasm_bindgen_test]
async fn an_open_batch_keeps_evicted_pipelines_and_dropped_tensors() {
    let runtime = Runtime::with_new_device(RuntimeOptions { pipeline_cache_capacity: 1, ..RuntimeOptions::default() })
        .await
        .unwrap();
    let device = runtime.device().unwrap();
    let sum = words(&runtime, &[0]);
    let mut batch = Batch::new(&device).unwrap();
    for factor in 1..=12 {
        let x = words(&runtime, &[factor]);
        let pipeline = device.compile(&add_multiple(factor)).await.unwrap();
        let bindings = [&x, &sum].map(|tensor| Buffer::clone(tensor.buffer().unwrap()).into());
        batch.dispatch(&Dispatch::new(&device, pipeline, bindings.into(), [1, 1, 1]).unwrap());
    }
    assert_eq!((runtime.heap().live_objects(), runtime.ledger().bytes()), (1, 13 * 16));
    batch.submit().await.unwrap();
    assert_eq!(read(&runtime, &sum).await, [(1..=12).map(|factor| factor * factor).sum::<u32>()]);
    assert_eq!(runtime.ledger().bytes(), 16);
}

#[wasm_bindgen_test]
async fn what_the_runtime_keeps_outlives_the_scope_that_it_came_from() {
    let runtime = Runtime::with_new_device(RuntimeOptions::default()).await.unwrap();
    let store = runtime.store();
    let outer = store.enter_scope().unwrap();
    let ticket = store.hand_out(words(&runtime, &[5, 6])).unwrap();
    let view = runtime.view(&store.get(ticket, "a tensor").unwrap(), &[1], DType::U32).unwrap();
    runtime.tensor_cache().unwrap().set("view", view, false).unwrap();
    store.leave_scope(outer).unwrap();

    assert_eq!(store.table().unwrap().get(ticket).err().unwrap().code, Code::Disposed);
    assert_eq!(read(&runtime, &runtime.tensor_cache().unwrap().get("view").unwrap()).await, [5]);
    runtime.dispose();
    assert_eq!((runtime.heap().live_objects(), runtime.ledger().bytes()), (0, 0));
}

#[wasm_bindgen_test]
async fn a_kept_runtime_recovers_without_its_tensors() {
    let options = RuntimeOptions { loss_policy: LossPolicy::Keep, ..RuntimeOptions::default() };
    let runtime = Runtime::with_new_device(options).await.unwrap();
    let old = words(&runtime, &[1]);
    let pending = runtime.read_bytes(&old).unwrap();
    runtime.device().unwrap().raw().destroy();
    assert_eq!(pending.await.unwrap_err().code, Code::DeviceLost);

    runtime.recover().await.unwrap();
    assert_eq!(runtime.read_bytes(&old).err().unwrap().code, Code::DeviceLost);
    assert_eq!(read(&runtime, &words(&runtime, &[2])).await, [2]);
}
