//! Waiting scales to crowds of tasks and threads, and always ends.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::thread::{current, scope};

use gpuhost::ErrorKind::Panicked;
use gpuhost::{Lease, Request, Result, Wait};
use gpuhost_harness::{Machine, eventually};
use pollster::block_on;
use rayon::prelude::*;

use crate::machines::*;

fn patient() -> Request {
    Request::any().wait(Wait::Forever)
}

#[test]
fn a_crowd_of_jobs_waits_inside_the_host_and_runs_on_a_few_threads() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let threads = Arc::new(Mutex::new(HashSet::new()));
        let start = |_| {
            let threads = threads.clone();
            let job = move |gpu: &Lease| {
                threads.lock().unwrap().insert(current().id());
                add(gpu)
            };
            host.run_async(patient(), job, || Ok(Vec::new()))
        };
        let held = lease(&host, "pocl");
        let tasks: Vec<_> = (0..1000).map(start).collect();
        // A request's first try is in the table for a moment, so only the count that lasts matters.
        let mut steady_looks = 0;
        eventually("the holder and 8 waiters stay in the table", || {
            steady_looks = if host.leases().unwrap().len() == 9 { steady_looks + 1 } else { 0 };
            (steady_looks == 10).then_some(())
        });
        drop(held);
        for task in tasks {
            assert_eq!(task.wait().unwrap().value, SUM);
        }
        let cores = std::thread::available_parallelism().unwrap().get();
        assert!(threads.lock().unwrap().len() <= cores.max(64));
    });
}

#[test]
fn a_crowd_of_threads_takes_few_entries_in_the_table_and_all_are_served() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let held = lease(&host, "pocl");
        scope(|scope| {
            let job = || host.run(patient(), |gpu| add(gpu), Vec::new);
            let threads = [(); 40].map(|()| scope.spawn(job));
            eventually("8 wait in the table", || (host.leases().unwrap().len() == 9).then_some(()));
            drop(held);
            for thread in threads {
                assert_eq!(thread.join().unwrap().unwrap().value, SUM);
            }
        });
    });
}

#[test]
fn a_lease_from_a_task_nests_like_any_other() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let job = || host.run_async(patient(), |gpu| add(gpu), || Ok(Vec::new()));
        block_on(async {
            let outer = host.lease_async(Request::any()).await.unwrap();
            let blocking = host.lease(Request::any().wait(Wait::Never)).unwrap();
            let awaited = host.lease_async(Request::any()).await.unwrap();
            assert_eq!([blocking.context(), awaited.context()], [outer.context(); 2]);
            assert_eq!(job().await.unwrap().value, SUM);
            assert_eq!(job().wait().unwrap().value, SUM);
        });
    });
}

#[test]
fn more_jobs_than_there_are_threads_can_each_wait_for_a_task() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let start = |_| {
            let own = host.clone();
            let outer =
                move |_: &Lease| own.run_async(patient(), |gpu| add(gpu), || Ok(Vec::new())).wait();
            host.run_async(patient(), outer, || Err(gpuhost::Error::other("software")))
        };
        for task in (0..20).map(start).collect::<Vec<_>>() {
            assert_eq!(task.wait().unwrap().value.value, SUM);
        }
    });
}

#[test]
fn jobs_on_a_rayon_pool_can_use_it_inside_their_leases() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let job = |_| {
            let gpu = host.lease(Request::any())?;
            let pause = |_| std::thread::sleep(std::time::Duration::from_micros(200));
            (0..32).into_par_iter().for_each(pause);
            add(&gpu)
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
        let sums: Result<Vec<_>> = pool.install(|| (0..64).into_par_iter().map(job).collect());
        assert_eq!(sums.unwrap(), [SUM; 64]);
    });
}

#[test]
fn a_pools_request_that_the_holder_is_waiting_for_is_let_in() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        let _outer = lease(&host, "pocl");
        assert_eq!(pool.install(|| add(&host.lease(Request::any()).unwrap())).unwrap(), SUM);
    });
}

#[test]
fn a_panic_in_a_tasks_closure_is_the_applications() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let task = host.run_async(Request::any(), |_| panic!("a bug"), || Ok(()));
        let error = fails(task.wait(), Panicked, "a bug");
        assert!(!format!("{error:#}").contains("plugin"), "{error:#}");
    });
}
