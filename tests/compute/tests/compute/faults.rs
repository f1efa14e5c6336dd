//! Kernels that crash or never end, on PoCL, where they really take their process with them.

use std::time::Duration;

use gpuhost::ErrorKind::{Crashed, DeviceLost, Hung};
use gpuhost::{Event, Host, Lease, Request, Result};
use gpuhost_harness::simulated::{Action, Fault};
use gpuhost_harness::{Machine, SEGFAULT, eventually, is_running, workers_of};

use crate::machines::*;

const BAD: &str = "
    __kernel void crash(__global volatile int *null) { *null = 1; }
    __kernel void spin(__global volatile int *flag) { while (*flag == 0); }";

fn crash(gpu: &Lease) -> Result<()> {
    gpu.build(BAD)?.kernel("crash")?.launch(1, (gpuhost::Null,))?.wait()
}

fn next_job_runs_on_the_device(host: &Host) {
    let done = host.run(Request::any(), |gpu| add(gpu), Vec::new).unwrap();
    assert_eq!((done.value, done.fell_back), (SUM.into(), None));
}

#[test]
fn a_crashing_kernel_is_an_error_and_an_event_and_the_next_job_succeeds() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let (events, gpu) = (host.events(), lease(&host, "pocl"));
        let (kept, device) = (gpu.upload(&[1u8]).unwrap(), gpu.device_id().clone());
        let error = fails(crash(&gpu), DeviceLost, SEGFAULT);
        assert!(gpu.is_lost());
        fails(kept.download(), DeviceLost, "device lost");
        drop(gpu);
        let lost = |event| match event {
            Event::ContextLost { device, reason, .. } => Some((device, reason)),
            _ => None,
        };
        let told = eventually("the event comes", || events.try_iter().find_map(lost));
        assert_eq!(told, (device, error));
        next_job_runs_on_the_device(&host);
    });
}

#[test]
fn an_endless_kernel_is_ended_at_the_deadline_and_the_next_job_succeeds() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        // Built under the usual deadline, since a compiler may need longer than the short one.
        let spin = lease(&host, "pocl").build(BAD).unwrap().kernel("spin").unwrap();
        let flag = lease(&host, "pocl").buffer::<i32>(1).unwrap();
        let gpu = host.lease(Request::any().hang_timeout(Duration::from_secs(1))).unwrap();
        let workers = workers_of(std::process::id());
        fails(spin.launch(1, (&flag,)).unwrap().wait(), Hung, "it made no progress for 1s");
        drop(gpu);
        eventually("the worker has ended", || {
            (!workers.iter().any(|&it| is_running(it))).then_some(())
        });
        next_job_runs_on_the_device(&host);
    });
}

#[test]
fn three_faults_in_a_row_bar_a_program_and_other_programs_keep_the_device() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let crash_times = |times| {
            for _ in 0..times {
                fails(crash(&lease(&host, "pocl")), DeviceLost, SEGFAULT);
            }
        };
        crash_times(2);
        let gpu = lease(&host, "pocl");
        let spin = gpu.build(BAD).unwrap().kernel("spin").unwrap();
        spin.launch(1, (&gpu.upload(&[1i32]).unwrap(),)).unwrap();
        drop(gpu);

        // That success has ended the row.
        crash_times(3);
        let done = host.run(Request::any(), crash, || ()).unwrap();
        fails(done.fell_back.map_or(Ok(()), Err), Crashed, "after 3 faults in a row");
        assert_eq!(host.barred_work().len(), 1);
        next_job_runs_on_the_device(&host);
    });
}

#[test]
fn faults_of_three_programs_in_a_row_rest_the_device_for_a_while() {
    Machine::inside(
        || with_fault(Fault::at(LAUNCH, Action::Segfault).from_call(3)),
        |machine| {
            let host = host();
            host.devices();
            machine.write("armed", "");
            for name in ["a", "b", "c"] {
                let gpu = lease(&host, "alpha");
                let idle = gpu.build(&*format!("kernel void {name}() {{}}")).unwrap();
                let launch = || idle.kernel(name)?.launch(1, ())?.wait();
                fails(launch().and_then(|()| launch()), DeviceLost, SEGFAULT);
            }
            disarm(machine);
            fails(host.lease(Request::any()), DeviceLost, "rests after 3 faults in a row");
            eventually("the device is back", || host.lease(Request::any()).ok());
            next_job_runs_on_the_device(&host);
        },
    );
}

#[test]
#[cfg(unix)]
fn a_crash_on_a_cpu_names_private_memory_and_the_work_group() {
    Machine::inside(Machine::with_pocl, |_| {
        let host = host();
        let gpu = lease(&host, "pocl");
        let source = "kernel void k(global uint *o) { uint own[1 << 16];
            for (int i = 0; i < 1 << 16; i++) own[i] = i * get_global_id(0);
            barrier(CLK_LOCAL_MEM_FENCE); o[0] = own[o[1]]; }";
        let kernel = gpu.build(source).unwrap().kernel("k").unwrap();
        let launch =
            kernel.launch(gpuhost::Grid::new(2048).local(2048), (&gpu.buffer::<u32>(2).unwrap(),));
        fails(
            launch.and_then(|it| it.wait()),
            DeviceLost,
            "private arrays need a smaller work-group",
        );
    });
}

#[test]
fn a_device_that_fails_its_check_after_a_fault_rests_at_once_and_comes_back_by_itself() {
    let lost = Fault::at("clEnqueueNDRangeKernel", Action::LoseDevice);
    Machine::inside(
        || with_fault(lost),
        |machine| {
            let host = host();
            next_job_runs_on_the_device(&host);
            machine.write("armed", "");
            fails(add(&lease(&host, "alpha")), DeviceLost, "device lost on Alpha");
            fails(add(&lease(&host, "alpha")), DeviceLost, "it failed its check after a fault");
            assert_eq!(host.find_device("alpha").unwrap().state.word(), "failed");
            disarm(machine);
            eventually("the device is back", || host.lease(Request::any()).ok());
            next_job_runs_on_the_device(&host);
        },
    );
}

#[test]
#[cfg(unix)]
fn a_compiler_that_keeps_a_cpu_busy_is_not_hung_until_its_own_limit() {
    Machine::inside(Machine::with_pocl, |machine| {
        let host = host();
        // Each macro doubles the work, and the name keeps the driver's own cache out of it.
        let slow_source = |doublings: usize| {
            let macros = (0..doublings).map(|n| format!("#define M{} M{n} M{n}\n", n + 1));
            let macros: String = macros.collect();
            format!("#define M0\n{macros}M{doublings} kernel void k{}() {{}}", std::process::id())
        };
        let impatient = || Request::any().hang_timeout(Duration::from_secs(1));
        let gpu = host.lease(impatient()).unwrap();
        let takes_over_its_timeout = |doublings: &usize| {
            let start = std::time::Instant::now();
            gpu.build(&*slow_source(*doublings)).unwrap();
            start.elapsed() > Duration::from_secs(2)
        };
        assert!((18..32).any(|doublings| takes_over_its_timeout(&doublings)));
        drop((gpu, host));

        machine.write("home/apps/test/settings.toml", "build_timeout = '1s'");
        let host = crate::machines::host();
        let endless = host.lease(impatient()).unwrap().build(&*slow_source(60));
        fails(endless, Hung, "still at work after 1s");
    });
}

#[test]
fn a_build_that_waits_behind_a_full_worker_is_not_taken_for_a_hung_compiler() {
    let slow_launches = || with_fault(Fault::at(LAUNCH, Action::Lag(Duration::from_millis(60))));
    Machine::inside(slow_launches, |machine| {
        let host = host();
        let (add, one, count) = counter(&lease(&host, "alpha"));
        add.launch(1, (&count, &one, &count)).unwrap();
        count.download().unwrap();

        let gpu = host.lease(Request::any().hang_timeout(Duration::from_secs(2))).unwrap();
        machine.write("armed", "");
        // A worker takes 4,096 unfinished commands, and the others need longer than the timeout.
        for _ in 0..4300 {
            add.launch(1, (&count, &one, &count)).unwrap();
        }
        gpu.build("kernel void later() {}").unwrap();
        gpu.cancel().unwrap();
    });
}
