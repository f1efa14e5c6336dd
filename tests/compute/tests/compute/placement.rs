//! Named work goes where it has proved fastest, and all other work where it always did.
//!
//! The closures sleep, and their times lie so far apart that a slow machine changes no choice.

use std::time::Duration;

use gpuhost::{Cancel, Done, ErrorKind, Host, Lease, Request, Wait};
use gpuhost_harness::simulated::{Action, Device, Fault, Platform, Scenario};
use gpuhost_harness::{Machine, eventually, workers_of};

use crate::machines::*;

fn alpha() -> Scenario {
    Scenario::with_devices([Device::gpu("Alpha")])
}

fn slow_to_start() -> Scenario {
    alpha().fault(Fault::at("clCreateContext", Action::Delay(Duration::from_millis(1500))))
}

fn learning(scenario: Scenario) -> Machine {
    let mut machine = simulating(|_| scenario);
    machine.unset("GPUHOST__LEARN_TIMINGS");
    machine
}

/// Runs a job that takes these milliseconds on the device, and in software.
fn run(host: &Host, request: Request, [device, software]: [u64; 2]) -> Done<()> {
    let sleep = |time| std::thread::sleep(Duration::from_millis(time));
    let on_device = |gpu: &Lease| gpu.buffer::<u8>(1).map(|_| sleep(device));
    host.run(request, on_device, || sleep(software)).unwrap()
}

fn blur(size: usize) -> Request {
    Request::any().work("blur", size)
}

/// Runs the job until it goes to the faster of the two, and not as a trial.
fn teach(host: &Host, request: &Request, times: [u64; 2]) {
    eventually("both are timed", || {
        let done = run(host, request.clone(), times);
        let is_right = done.device.is_software() == (times[1] < times[0]);
        done.choice.filter(|it| is_right && it.contains("faster at this size"))
    });
}

/// Software is faster at size 1, and the device at 1,000.
fn taught() -> Host {
    let host = host();
    teach(&host, &blur(1), [30, 0]);
    teach(&host, &blur(1000), [30, 400]);
    host
}

fn is_in_software(host: &Host, request: Request) -> bool {
    run(host, request, [30, 0]).device.is_software()
}

#[test]
fn each_size_goes_where_it_is_faster_and_a_choice_is_no_fallback() {
    Machine::inside(
        || learning(alpha()),
        |_| {
            let first = run(&host(), Request::any().work("other", 1), [0, 0]);
            assert_eq!(first.choice.unwrap(), "on Alpha, since this work has not been timed yet");

            let host = taught();
            let (small, large) = (run(&host, blur(2), [30, 0]), run(&host, blur(9000), [30, 0]));
            assert!(small.device.is_software() && small.fell_back.is_none());
            assert!(!large.device.is_software());
            let choice = small.report("", Duration::ZERO).choice.unwrap();
            assert!(
                choice.starts_with("in software, which is faster") && choice.ends_with("on Alpha")
            );

            let blur = host.timings().remove(0);
            let wins = |name: &str, size| {
                let device = blur.devices.iter().find(|it| it.name == name).unwrap();
                device.fastest_at.iter().any(|it| it.contains(&size))
            };
            assert_eq!(
                [1, 1000].map(|it| (wins("Software", it), wins("Alpha", it))),
                [(true, false), (false, true)]
            );
        },
    );
}

#[test]
fn only_named_work_under_auto_is_placed_and_data_on_a_device_stays_there() {
    Machine::inside(
        || learning(alpha()),
        |machine| {
            let host = taught();
            let alpha = host.find_device("alpha").unwrap().id;
            let stays = |request| {
                let done = run(&host, request, [30, 0]);
                assert_eq!((&done.device, done.choice), (&alpha, None));
            };
            stays(Request::any());
            stays(Request::device(&alpha).work("blur", 1));
            let gpu = host.lease(blur(1)).unwrap();
            stays(blur(1));
            let context = gpu.context().clone();
            drop(gpu);
            stays(blur(1).prefer(&context));
            assert!(is_in_software(&host, blur(1)));

            host.choose_device(Some(&alpha)).unwrap();
            stays(blur(1));
            machine.write("home/apps/test/settings.toml", "learn_timings = false\n");
            eventually("the file is read", || host.status().chosen.is_none().then_some(()));
            stays(blur(1));

            fails(
                host.run(Request::any().work("", 1), |gpu| add(gpu), Vec::new),
                ErrorKind::Invalid,
                "1 to 100",
            );
            fails(
                host.run(Request::any().work("a", -1), |gpu| add(gpu), Vec::new),
                ErrorKind::Invalid,
                "size",
            );
        },
    );
}

#[test]
fn a_cold_device_is_left_alone_by_one_job_and_warmed_up_beside_more() {
    Machine::inside(
        || learning(slow_to_start()),
        |_| {
            teach(&host(), &blur(1), [5, 100]);
            let (host, workers) = (host(), || workers_of(std::process::id()).len());
            host.devices();
            let first = run(&host, blur(1), [5, 100]);
            assert!(first.device.is_software() && first.choice.unwrap().ends_with("its start-up"));
            assert_eq!(workers(), 0);

            assert!(run(&host, blur(1), [5, 100]).device.is_software());
            eventually("the device is open", || (workers() == 1).then_some(()));
            eventually("work moves over", || {
                Some(run(&host, blur(1), [5, 100])).filter(|it| !it.device.is_software())
            });
        },
    );
}

/// Windows's loader reads no `.icd` file, and so has no simulated driver.
#[test]
#[cfg(unix)]
fn in_process_a_job_opens_the_device_and_no_other_thread_does() {
    Machine::inside(
        || learning(slow_to_start()),
        |_| {
            teach(&host(), &blur(1), [5, 100]);
            let host = in_process();
            host.devices();
            let in_software = [(); 2].map(|()| run(&host, blur(1), [5, 100]).device.is_software());
            assert_eq!(in_software, [true, false]);
        },
    );
}

#[test]
fn a_first_job_that_need_not_wait_for_detection_heeds_its_request_and_notices_a_new_driver() {
    Machine::inside(
        || learning(slow_to_start()),
        |machine| {
            let short_lived = || Host::builder("test").on_demand().start().unwrap();
            teach(&host(), &blur(1), [5, 100]);
            let cancel = Cancel::default();
            cancel.cancel();
            let cancelled = short_lived().run(blur(1).cancelled_by(&cancel), |_| Ok(()), || ());
            assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);

            machine.add_driver("acme", &alpha()).update(&alpha()).unwrap();
            host().devices();
            eventually("the old driver's timings are dropped", || {
                let host = short_lived();
                run(&host, blur(1), [5, 100]);
                let start_up = host.timings()[0].devices.iter().map(|it| it.start_up).max();
                start_up.filter(|&it| it < Duration::from_millis(1500))
            });
        },
    );
}

#[test]
fn data_stays_on_its_device_while_another_driver_is_being_verified() {
    Machine::inside(
        || learning(slow_to_start()),
        |machine| {
            teach(&host(), &blur(1), [5, 100]);
            machine.add_driver("stuck", &Scenario::new().fault(Fault::at_load(Action::Hang)));
            let host = host();
            let gpu = host.lease(Request::any()).unwrap();
            let (_data, context) = (gpu.buffer::<u8>(1).unwrap(), gpu.context().clone());
            drop(gpu);
            assert!(host.status().detecting);
            assert!(!is_in_software(&host, blur(1).prefer(&context)));
        },
    );
}

#[test]
fn a_second_card_is_tried_although_the_first_has_a_second_driver() {
    let make = || {
        let card = Device::gpu("Alpha").pci(0, 1, 0, 0);
        let slower = Device::gpu("Beta").pci(0, 2, 0, 0).compute_units(16);
        let machine = learning(Scenario::with_devices([card.clone(), slower]));
        machine.add_driver("open", &Scenario::new().platform(Platform::new("Open").device(card)));
        machine
    };
    Machine::inside(make, |_| {
        let host = host();
        host.devices();
        let sleep = |time| std::thread::sleep(Duration::from_millis(time));
        let on_device = |gpu: &Lease| {
            let is_beta = gpu.device().name == "Beta";
            sleep(if is_beta { 0 } else { 50 });
            Ok(is_beta)
        };
        eventually("Beta gets a job", || {
            let done = host.run(blur(1), on_device, || (sleep(100), false).1).unwrap();
            assert!(done.choice.is_some());
            done.value.then_some(())
        });
    });
}

#[test]
fn a_busy_device_is_waited_for_only_as_long_as_it_would_gain() {
    Machine::inside(
        || learning(alpha()),
        |_| {
            let host = taught();
            let hold = || host.lease(Request::any()).unwrap();
            let held = std::thread::scope(|scope| scope.spawn(hold).join().unwrap());
            let done = run(&host, blur(1000).wait(Wait::Forever), [30, 400]);
            assert_eq!(done.choice.unwrap(), "in software, which is faster than waiting for Alpha");
            assert_eq!(done.fell_back, None);
            let impatient = run(&host, blur(1000).wait(Wait::Never), [30, 0]);
            assert_eq!(
                (impatient.fell_back.unwrap().kind(), impatient.choice),
                (ErrorKind::Busy, None)
            );

            // Software would take an hour, so this outlasts the usual wait.
            let huge = host.run_async(blur(9_000_000), |_| Ok(()), || Ok(()));
            std::thread::sleep(Duration::from_millis(2500));
            drop(held);
            assert!(!huge.wait().unwrap().device.is_software());
        },
    );
}

#[test]
fn a_job_that_queues_behind_its_hosts_own_does_not_give_up_before_its_turn() {
    Machine::inside(
        || learning(alpha()),
        |_| {
            let host = taught();
            // This job is expected to take 3 s on the device, and takes half of that.
            let (began, has_begun) = std::sync::mpsc::channel();
            let on_device = move |_: &Lease| {
                began.send(()).unwrap();
                std::thread::sleep(Duration::from_millis(1500));
                Ok(())
            };
            let long = host.run_async(blur(100_000), on_device, || Ok(()));
            has_begun.recv().unwrap();

            // This one is expected to end after 3.3 s on the device, and after 4 s in software.
            let choice = run(&host, blur(10_000).wait(Wait::Forever), [0, 0]).choice.unwrap();
            assert!(!choice.contains("faster than waiting"), "{choice}");
            long.wait().unwrap();
        },
    );
}

#[test]
fn one_of_sixteen_short_lived_hosts_waits_for_a_driver_that_is_slow_to_verify() {
    Machine::inside(
        || learning(alpha()),
        |machine| {
            teach(&host(), &blur(1), [30, 0]);
            let slow = Fault::at_load(Action::Delay(Duration::from_millis(300)));
            let upgrade = alpha().fault(slow);
            machine.add_driver("acme", &upgrade).update(&upgrade).unwrap();

            let has_waited = |_: &usize| {
                let host = Host::builder("test").on_demand().start().unwrap();
                let done = run(&host, blur(1).wait(Wait::Forever), [30, 0]);
                // The upgrade drops the device's timings, but only a job that waits can see it.
                let has_old_timings = host.timings()[0].devices.len() == 2;
                !has_old_timings || !done.device.is_software()
            };
            assert!((0..16).find(has_waited).is_some());
        },
    );
}

#[test]
fn timings_are_each_applications_own_and_go_with_the_revision_the_driver_or_on_request() {
    Machine::inside(
        || learning(alpha()),
        |machine| {
            let relearn = || teach(&host(), &blur(1), [30, 0]);
            let has_device = |host: &Host| host.timings()[0].devices.len() == 2;
            relearn();
            assert!(is_in_software(&host(), blur(1)));
            assert!(!is_in_software(&Host::start("other").unwrap(), blur(1)));
            assert!(!is_in_software(&host(), blur(1).work_revision(2)));

            relearn();
            machine.add_driver("acme", &alpha()).update(&alpha()).unwrap();
            let updated = host();
            updated.devices();
            assert!(
                has_device(&updated) && is_in_software(&updated, blur(1)) && !has_device(&updated)
            );

            machine
                .gpuhost("timings --app test")
                .exits(0)
                .says("blur (application)")
                .says("Software");
            let titled = blur(1500).work_title("Gaussian blur").work_unit("kilopixels", 1000);
            run(&updated, titled, [0, 0]);
            let outlook = updated.status().work.remove(0);
            assert_eq!(outlook.title, "Gaussian blur");
            assert!(
                outlook.to_string().starts_with("A job like the last (1.5 kilopixels) will run ")
            );
            machine.gpuhost("timings forget --app test").exits(0).says("no work has been timed");
            assert_eq!(updated.timings(), []);
            drop(updated);
            assert_eq!(host().timings(), []);
        },
    );
}

#[test]
fn a_job_that_a_device_fails_at_teaches_nothing_and_a_damaged_record_costs_only_speed() {
    Machine::inside(
        || learning(alpha()),
        |machine| {
            let failing = host().run(blur(1), |gpu| gpu.build("not C").map(drop), || ()).unwrap();
            assert_eq!(
                (failing.fell_back.unwrap().kind(), failing.choice),
                (ErrorKind::BuildFailed, None)
            );
            assert_eq!(host().timings(), []);

            teach(&host(), &blur(1), [30, 0]);
            for record in std::fs::read_dir(machine.path("home/cache/timings")).unwrap() {
                std::fs::write(record.unwrap().path(), "damaged").unwrap();
            }
            assert!(!is_in_software(&host(), blur(1)));
        },
    );
}

/// Under Wine, loading a compiled program takes long enough to make software look unpromising.
#[test]
#[cfg(unix)]
fn mandelbrot_leaves_a_device_that_is_slow_to_start_by_its_fourth_run() {
    let machine = learning(slow_to_start());
    let render = || machine.gpuhost("mandelbrot --size 64x36 --json").exits(0);
    let runs = [(); 5].map(|()| render().json());
    assert_ne!(runs[0]["ran_on"][0], "software");
    for run in &runs[3..] {
        assert!(run["ran_on"][0] == "software" && run["fell_back"].is_null(), "{run}");
    }
    render().says("ran in software, which is faster at this size");

    let timings = &machine.gpuhost("timings --json").exits(0).json()["timings"][0];
    assert!(timings["work"] == "mandelbrot" && timings["jobs"] == 6, "{timings}");
    let [device, software] = [0, 1].map(|it| &timings["devices"][it]);
    assert!(device["start_up_milliseconds"].as_f64() > Some(1500.0), "{timings}");
    assert_eq!(software["fastest_cold_at"].as_array().unwrap().len(), 1, "{timings}");
}

#[test]
fn work_that_never_builds_is_soon_left_in_software_with_its_error_and_other_work_is_not() {
    Machine::inside(
        || learning(alpha()),
        |_| {
            let tries = std::cell::Cell::new(0);
            let job = |host: &Host, request: Request, source: &str| {
                let on_device = |gpu: &Lease| {
                    tries.set(tries.get() + 1);
                    gpu.build(source).map(drop)
                };
                host.run(request, on_device, || ())
            };
            const BROKEN: &str = "kernel void k() { nonsense }";
            let first = host();
            for source in [BROKEN, BROKEN, ADD, BROKEN, BROKEN, BROKEN] {
                job(&first, blur(1), source).unwrap();
            }
            assert_eq!(tries.take(), 6, "a success starts the count anew");

            let later = host();
            let reason = job(&later, blur(1), BROKEN).unwrap().fell_back.unwrap();
            assert_eq!((tries.get(), reason.kind()), (0, ErrorKind::BuildFailed));
            assert!(reason.log().unwrap().contains("nonsense"));
            assert_eq!(later.barred_work()[0].work, "blur");

            let on_alpha = Request::device(later.find_device("alpha").unwrap().id);
            for request in [Request::any().work("other", 1), on_alpha.work("blur", 1)] {
                assert!(!job(&later, request, ADD).unwrap().device.is_software());
            }
            assert!(later.barred_work().is_empty());
        },
    );
}
