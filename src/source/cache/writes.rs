//! Writes that go on behind a load, and after one that was stopped.

use std::cell::RefCell;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared, join_all, select_all};
use wasm_bindgen_futures::spawn_local;

/// More than this hold the download back, which bounds the memory that waits for storage.
const MAX_PENDING: usize = 4;

type Write = Shared<LocalBoxFuture<'static, ()>>;

thread_local! {
    static PENDING: RefCell<Vec<Write>> = const { RefCell::new(Vec::new()) };
}

pub fn start(write: impl Future<Output = ()> + 'static) {
    let write = write.boxed_local().shared();
    PENDING.with_borrow_mut(|writes| writes.push(write.clone()));
    spawn_local(write);
}

/// Waits until another write may start.
pub async fn room() {
    while let Some(writes) = Some(pending()).filter(|writes| writes.len() >= MAX_PENDING) {
        select_all(writes).await;
    }
}

/// Waits for the writes that have started.
pub async fn settle() {
    join_all(pending()).await;
}

fn pending() -> Vec<Write> {
    PENDING.with_borrow_mut(|writes| {
        writes.retain(|write| write.peek().is_none());
        writes.clone()
    })
}
