use futures::FutureExt;
use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;

use super::*;
use crate::base::{Code, Error};

fn numbered(number: u32) -> Value {
    json!({ "prompt": [number], "seed": number, "max_tokens": 6, "ignore_eos": true, "stream": true })
}

#[test]
fn requests_run_in_order_and_aborts_disturb_no_other() {
    let bench = Bench::new("byte_level");
    let alone: Vec<_> = (0..6).map(|number| bench.run(numbered(number)).unwrap()).collect();
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..200 {
        bench.record.take();
        let mut requests: Vec<_> = (0..6).map(|number| (number, bench.submit(numbered(number)).unwrap())).collect();
        random.shuffle(&mut requests);
        let mut pool = LocalPool::new();
        let settled = Rc::new(RefCell::new(Vec::new()));
        for (number, Submitted { task, abort, received }) in requests {
            let settled = settled.clone();
            pool.spawner()
                .spawn_local(task.map(move |result| settled.borrow_mut().push((number, result, received.take()))))
                .unwrap();
            let delay = random.u32(..60);
            let aborter = async move {
                for _ in 0..delay {
                    yield_once().await;
                }
                abort.fire(Error::foreign(number));
            };
            pool.spawner().spawn_local(aborter).unwrap();
        }
        pool.run_until_stalled();

        assert_eq!(settled.borrow().len(), 6);
        assert!(bench.record.borrow().jobs.is_sorted_by_key(|(prompt, _)| prompt[0]));
        for (number, result, chunks) in settled.take() {
            match result {
                Ok(()) => assert_eq!(chunks, alone[number as usize]),
                Err(error) => {
                    assert!(error.foreign_value() == Some(&number) && alone[number as usize].starts_with(&chunks))
                }
            }
        }
    }
}

#[test]
fn an_abort_in_line_settles_while_the_first_still_runs() {
    let bench = Bench::new("byte_level");
    let [mut first, second, third] = [1, 2, 3].map(|number| bench.submit(numbered(number)).unwrap());
    assert!((&mut first.task).now_or_never().is_none());
    second.abort.fire(Error::foreign(()));
    assert_eq!(second.task.now_or_never().unwrap().unwrap_err().code, Code::Foreign);
    block_on(first.task).unwrap();
    block_on(third.task).unwrap();
    assert_eq!(bench.record.borrow().jobs.len(), 2);
}

#[test]
fn dispose_ends_every_request_and_drops_the_engine() {
    for running in [0, 3] {
        let bench = Bench::new("byte_level");
        let mut requests: Vec<_> = (0..running).map(|number| bench.submit(numbered(number)).unwrap()).collect();
        assert!(requests.iter_mut().all(|request| (&mut request.task).now_or_never().is_none()));
        bench.model.dispose();
        for request in requests {
            assert_eq!(request.task.now_or_never().unwrap().unwrap_err().code, Code::Disposed);
        }
        assert_eq!(Rc::strong_count(&bench.record), 1);
        assert!(bench.run(numbered(1)).unwrap_err().message.contains("already been disposed"));
    }
}
