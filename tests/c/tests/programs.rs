//! The programs that `tests/c/build` has built against the packages, on Linux under AddressSanitizer.

#![allow(clippy::unwrap_used)]

use std::fs::{self, File};
use std::process::Command;

use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};
use gpuhost_harness::{Machine, Ran, Signal, built, eventually, signal, workers_of};

const SIDES: [usize; 2] = [37, 23];

fn program(machine: &Machine, name: &str) -> Command {
    let path = built("gpuhost").with_file_name("c").join(name);
    assert!(path.parent().unwrap().exists(), "run `tests/c/build` on the built gpuhost first");
    let mut command = machine.command(path);
    command.env_remove("GPUHOST__LEARN_TIMINGS");
    command
}

fn pgm(pixel: impl Fn(isize, isize) -> u8) -> Vec<u8> {
    let [width, height] = SIDES.map(|it| it as isize);
    let pixels = (0..width * height).map(|at| pixel(at % width, at / width));
    format!("P5\n{width} {height}\n255\n").bytes().chain(pixels).collect()
}

fn original(x: isize, y: isize) -> u8 {
    (x.clamp(0, SIDES[0] as isize - 1).pow(2) * 7 + y.clamp(0, SIDES[1] as isize - 1) * 31) as u8
}

/// The filter, with this answer to its menu.
fn filter(machine: &Machine, answer: &str) -> Command {
    machine.write("in.pgm", pgm(original));
    let mut command = program(machine, "filter");
    command.args(["in.pgm", "out.pgm"]).stdin(File::open(machine.write("answer", answer)).unwrap());
    command
}

fn assert_blurred(machine: &Machine) {
    let around =
        |x, y| (0..25).map(move |at| usize::from(original(x + at % 5 - 2, y + at / 5 - 2)));
    let blurred = pgm(|x, y| (around(x, y).sum::<usize>() / 25) as u8);
    assert!(fs::read(machine.path("out.pgm")).unwrap() == blurred);
    fs::remove_file(machine.path("out.pgm")).unwrap();
}

#[test]
fn the_filter_gives_the_right_picture_on_the_chosen_device_and_keeps_the_choice() {
    let machine = Machine::with_pocl();
    let id = machine.devices()[0]["id"].as_str().unwrap().to_owned();
    for (answer, device) in [("1\n", &*id), ("2\n", "software"), ("\n", "software")] {
        Ran::of(&mut filter(&machine, answer))
            .exits(0)
            .says("2: Software")
            .says(&format!("on {device}"));
        assert_blurred(&machine);
    }
    Ran::of(&mut filter(&machine, "3\n")).exits(1).says("the menu has no 3");
}

#[test]
fn the_filter_gives_the_right_picture_with_no_driver_and_says_why() {
    let machine = Machine::default();
    Ran::of(&mut filter(&machine, "")).exits(0).says("on software").says("no driver");
    assert_blurred(&machine);
}

#[test]
fn the_filter_gives_the_right_picture_when_its_worker_is_killed_in_mid_job() {
    let (machine, launch) = (Machine::default(), "clEnqueueNDRangeKernel");
    // A worker's first launch is its known answer.
    let hang = Fault::at(launch, Action::Hang).while_exists(machine.path("armed")).from_call(2);
    let scenario = Scenario::with_devices([Device::gpu("Alpha")]).record(launch).fault(hang);
    let driver = machine.add_driver("acme", &scenario);
    Ran::of(&mut filter(&machine, "1\n")).exits(0).says("on simulated-alpha");
    machine.write("armed", "");
    driver.clear_journal().unwrap();
    let mut running =
        filter(&machine, "").stdout(File::create(machine.path("said")).unwrap()).spawn().unwrap();
    eventually("the kernel hangs", || (driver.count(launch).unwrap() > 1).then_some(()));
    workers_of(running.id()).into_iter().for_each(|worker| signal(worker, Signal::KILL));
    assert!(running.wait().unwrap().success());
    assert!(machine.read("said").contains("its worker was killed"), "{}", machine.read("said"));
    assert_blurred(&machine);
}

#[test]
fn the_first_examples_run_on_a_device_and_in_software() {
    for (machine, is_software) in [(Machine::with_pocl(), false), (Machine::default(), true)] {
        for name in ["add", "first"] {
            let ran = Ran::of(&mut program(&machine, name)).exits(0).says("11 12 on ");
            assert_eq!(ran.out.contains("software"), is_software);
        }
    }
}

#[test]
fn every_function_does_its_work_and_refuses_what_is_wrong() {
    let machine = Machine::with_pocl();
    Ran::of(program(&machine, "calls").arg(built("libmandelbrot.so"))).exits(0);
    Ran::of(&mut program(&machine, "wrapper")).exits(0);
    // In process, the driver's own leaks would count.
    Ran::of(program(&machine, "calls").env("ASAN_OPTIONS", "detect_leaks=0")).exits(0);
}

#[test]
fn the_packaged_command_renders_on_a_device() {
    let machine = Machine::with_pocl();
    let words = ["mandelbrot", "--size", "64x36", "--device", "pocl"];
    Ran::of(program(&machine, "gpuhost").args(words)).exits(0).says("wrote mandelbrot.png");
}

#[test]
fn cpp_has_tasks_checks_streams_and_every_kind_of_memory_and_keeps_its_own_settings() {
    let machine = Machine::with_pocl();
    Ran::of(program(&machine, "whole_library").env("GPUHOST__LEARN_TIMINGS", "false")).exits(0);
    assert!(!machine.path("home/apps").exists());
}

#[cfg(unix)]
mod viewer {
    use std::time::Duration;

    use super::*;

    const LAUNCH: &str = "clEnqueueNDRangeKernel";

    fn drive(machine: &Machine, steps: &str) -> Ran {
        let mut command = program(machine, "drive_viewer");
        // Fontconfig's own leaks would count.
        command.env("QT_QPA_PLATFORM", "offscreen").env("ASAN_OPTIONS", "detect_leaks=0");
        Ran::of(command.args(steps.split(' '))).exits(0)
    }

    fn with_fault(fault: Fault) -> Machine {
        let machine = Machine::default();
        machine.add_driver("acme", &Scenario::with_devices([Device::gpu("Alpha")]).fault(fault));
        machine
    }

    #[test]
    fn it_renders_on_pocl_and_keeps_a_switch_in_its_own_settings() {
        let machine = Machine::with_pocl();
        drive(&machine, "render page switch")
            .says("Finished on portable-cl")
            .says("16 bands are right")
            .says("device: In use")
            .says("registered a device");
        drive(&machine, "page render").says("device: Switched off").says("Finished on software");
        assert!(machine.read("config/gpuhost/viewer.conf").contains("enabled = false"));
        assert!(!machine.path("home/apps").exists());
    }

    #[test]
    fn it_renders_with_no_driver_and_says_why() {
        drive(&Machine::default(), "render page")
            .says("Finished on software. Fell back: ")
            .says("16 bands are right")
            .says("problems: the OpenCL library is installed");
    }

    #[test]
    fn it_finishes_a_render_whose_driver_crashes_half_way() {
        let machine = with_fault(Fault::at(LAUNCH, Action::Segfault).from_call(10));
        drive(&machine, "render page")
            .says("Fell back: device lost on Alpha")
            .says("16 bands are right")
            .says("passing over a device");
    }

    #[test]
    fn its_cancel_button_ends_a_render() {
        let slow = Fault::at(LAUNCH, Action::Delay(Duration::from_millis(300))).from_call(3);
        let ran = drive(&with_fault(slow), "cancel").says("Cancelled.");
        assert!(!ran.out.contains("16 bands"), "{}", ran.out);
    }
}
