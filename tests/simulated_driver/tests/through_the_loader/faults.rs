//! Each action and each condition of a fault, as an application meets it.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{ffi, fs, ptr, thread};

use gpuhost_simulated_driver::{Action, Device, EXIT, Fault, Platform, Scenario};
use opencl3::device::{CL_DEVICE_NAME, CL_DEVICE_TYPE_ALL, CL_DEVICE_VENDOR, get_all_devices};
use opencl3::event::CL_COMPLETE;
use opencl3::memory::CL_MAP_READ;
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, cl_event};

use crate::machine::{Machine, alpha_with, in_child};
use crate::session::Session;

const SIGABRT: Option<i32> = Some(6);
const SIGSEGV: Option<i32> = Some(11);

fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "waited in vain");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_process_can_be_ended_at_load_at_a_call_or_at_exit() {
    let end = |fault| Machine::new(&alpha_with(fault)).clinfo(&["-l"]).status;
    assert_eq!(end(Fault::at_load(Action::Segfault)).signal(), SIGSEGV);
    assert_eq!(end(Fault::at("clGetDeviceIDs", Action::Abort)).signal(), SIGABRT);
    assert_eq!(end(Fault::at_load(Action::Exit(3))).code(), Some(3));
    assert_eq!(end(Fault::at_exit(Action::Exit(4))).code(), Some(4));
}

#[test]
fn a_driver_can_take_over_signals_and_never_finish_exiting() {
    let scenario = alpha_with(Fault::at_load(Action::InstallSignalHandlers))
        .fault(Fault::at_exit(Action::Hang))
        .record(EXIT);
    let machine = Machine::new(&scenario);
    let mut child =
        machine.command("clinfo").arg("-l").stdout(Stdio::null()).spawn().expect("clinfo");
    wait_until(|| machine.driver.count(EXIT).unwrap() == 1);
    thread::sleep(Duration::from_millis(100));
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    child.kill().unwrap();

    assert_eq!(child.wait().unwrap().signal(), Some(9));
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
    let sigint_and_sigterm = 1 << 1 | 1 << 14;
    assert_eq!(u64::from_str_radix(caught, 16).unwrap() & sigint_and_sigterm, sigint_and_sigterm);
}

#[test]
fn a_driver_can_be_slow_and_noisy() {
    let delay = Duration::from_millis(200);
    let scenario = alpha_with(Fault::at_load(Action::Print(100_000)))
        .fault(Fault::at_load(Action::Delay(delay)));
    let (machine, start) = (Machine::new(&scenario), Instant::now());
    let output = machine.clinfo(&["-l"]);
    assert!(start.elapsed() >= delay && output.stdout.len() > 100_000);
    assert_eq!(output.stderr.len(), 100_000);
}

#[test]
fn a_driver_can_work_alone_and_abort_in_company() {
    let machine = Machine::new(&alpha_with(Fault::at_load(Action::AbortBesideAnotherDriver)));
    assert!(machine.list().contains("Alpha"));
    machine.add(&Scenario::with_devices([Device::gpu("Beta")]), "second");
    assert_eq!(machine.clinfo(&["-l"]).status.signal(), SIGABRT);
}

#[test]
fn strikes_are_counted_across_processes() {
    let machine = Machine::new(&alpha_with(Fault::at_load(Action::Exit(1)).times(2)));
    assert_eq!([(); 3].map(|()| machine.clinfo(&["-l"]).status.success()), [false, false, true]);
}

#[test]
fn a_file_switches_a_fault_on() {
    let machine = Machine::new(&Scenario::new());
    let switch = machine.folder.path().join("switch");
    machine.add(&alpha_with(Fault::at_load(Action::Abort).while_exists(&switch)), "second");
    assert!(machine.list().contains("Alpha"));
    fs::write(switch, "").unwrap();
    assert_eq!(machine.clinfo(&["-l"]).status.signal(), SIGABRT);
}

#[test]
fn a_fault_keeps_to_its_platform_device_parameter_and_turn() {
    let at_query = |action| Fault::at("clGetDeviceInfo", action);
    let scenario = Scenario::with_devices([Device::gpu("Alpha"), Device::gpu("Beta")])
        .platform(Platform::new("Other").device(Device::gpu("Gamma")))
        .fault(at_query(Action::Error(-6)).on_platform(0).on_device(0).on_parameter(CL_DEVICE_NAME))
        .fault(at_query(Action::ReplySize(4)).on_device(1).on_parameter(CL_DEVICE_VENDOR))
        .fault(Fault::at("clCreateContext", Action::Error(-5)).only_call(2));
    in_child(&scenario, || {
        let devices = get_all_devices(CL_DEVICE_TYPE_ALL).unwrap();
        let [alpha, beta, gamma] =
            [0, 1, 2].map(|index| opencl3::device::Device::new(devices[index]));
        assert_eq!(alpha.name().unwrap_err().0, -6);
        assert_eq!([beta.name().unwrap(), gamma.name().unwrap()], ["Beta", "Gamma"]);
        assert_eq!([alpha.vendor().unwrap(), beta.vendor().unwrap()], ["Simulated", "Simu"]);
        assert_eq!([(); 3].map(|()| Session::on_device(0).is_ok()), [true, false, true]);
    });
}

#[test]
fn wrong_numbers_come_back_with_success_from_reads_and_maps() {
    in_child(&alpha_with(Fault::wrong_numbers()), || {
        let session = Session::on_device(0).unwrap();
        let buffer = session.upload([0; 4]).unwrap();
        assert_eq!(session.download(&buffer).unwrap(), [0x0101_0101; 4]);
        let mut mapped = ptr::null_mut();
        // SAFETY: the map blocks, and covers the four numbers.
        unsafe {
            session
                .queue
                .enqueue_map_buffer(&buffer, CL_BLOCKING, CL_MAP_READ, 0, 16, &mut mapped, &[])
                .unwrap();
            assert_eq!(*mapped.cast::<[i32; 4]>(), [0x0101_0101; 4]);
        }
    });
}

#[test]
fn a_lost_device_fails_events_callbacks_and_waits_until_a_new_context() {
    static REPORTED: AtomicI32 = AtomicI32::new(1);
    extern "C" fn report(_event: cl_event, status: i32, _data: *mut ffi::c_void) {
        REPORTED.store(status, SeqCst);
    }
    in_child(&alpha_with(Fault::at("clEnqueue*", Action::LoseDevice).only_call(1)), || {
        let session = Session::on_device(0).unwrap();
        let event = session.marker().unwrap();
        event.set_callback(CL_COMPLETE, report, ptr::null_mut()).unwrap();
        assert_eq!(event.wait().unwrap_err().0, -14);
        assert_eq!(event.command_execution_status().unwrap().0, -5);
        wait_until(|| REPORTED.load(SeqCst) == -5);
        assert_eq!(session.queue.finish().unwrap_err().0, -5);
        assert_eq!(session.upload([0; 4]).unwrap_err().0, -5);
        Session::on_device(0).unwrap().marker().unwrap().wait().unwrap();
    });
}

#[test]
fn a_command_can_stay_unfinished_for_good() {
    in_child(&alpha_with(Fault::at("clEnqueue*", Action::NeverComplete)), || {
        let session = Session::on_device(0).unwrap();
        let event = session.marker().unwrap();
        session.queue.flush().unwrap();
        thread::sleep(Duration::from_millis(100));
        assert!(event.command_execution_status().unwrap().0 > CL_COMPLETE);
    });
}

#[test]
fn binaries_can_be_rejected() {
    in_child(&alpha_with(Fault::reject_binaries()), || {
        let session = Session::on_device(0).unwrap();
        // SAFETY: the device is the context's.
        let program = unsafe {
            Program::create_from_binary(&session.context, &[session.device.id()], &[b"x"])
        };
        assert_eq!(program.unwrap_err().0, -42);
    });
}
