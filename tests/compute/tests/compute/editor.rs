//! An application's own kind of plugin: the example editor, with its two filters.

use editor_interface::Pixel;
use gpuhost::{Buffer, ErrorKind, Host, Lease};
use gpuhost_examples::editor::Editor;
use gpuhost_harness::simulated::{Device, Scenario};
use gpuhost_harness::{Machine, Ran, Signal, built, signal, workers_of};

use crate::machines::*;

const PLUGINS: [&str; 2] = ["libexposure.so", "libvignette.so"];

fn host_with_filters() -> Host {
    PLUGINS
        .map(built)
        .iter()
        .fold(Host::builder("test"), |host, it| host.plugin_folder(it))
        .start()
        .unwrap()
}

/// Edits a grey picture of 16 by 8, checks a corner and the middle, and says whether a device did it.
fn frame(editor: &mut Editor, strength: f32) -> bool {
    let (pixels, device) = editor.frame(strength).unwrap();
    for (x, y) in [(0, 7), (8, 4)] {
        let away = ((x as f32 - 7.5) / 16.0).powi(2) + ((y as f32 - 3.5) / 8.0).powi(2);
        let wanted = (0.6 * strength.exp2()).min(1.0) * (1.0 - 2.0 * strength * away);
        let [red, .., alpha] = pixels[y * 16 + x];
        assert!((red - wanted).abs() < 1e-5 && alpha == 0.6, "{red} is not {wanted} on {device}");
    }
    !device.is_software()
}

#[test]
fn a_thousand_frames_upload_and_build_once_and_a_killed_worker_is_recovered_from() {
    Machine::inside(Machine::default, |machine| {
        let scenario =
            Scenario::with_devices([Device::gpu("Alpha")]).record("clEnqueueWriteBuffer");
        let (driver, host) = (machine.add_driver("acme", &scenario), host_with_filters());
        let calls = ["clEnqueueWriteBuffer", "clBuildProgram", "clCreateProgramWithSource"];
        // A context's known answer is no part of the counts.
        lease(&host, "alpha").buffer::<u8>(1).unwrap();
        driver.clear_journal().unwrap();
        let mut editor = Editor::new(host.clone(), vec![[0.6; 4]; 128], 16).unwrap();
        assert_eq!(editor.filters(), ["exposure", "vignette"]);

        assert!((0..1000).all(|n| frame(&mut editor, n as f32 / 1000.0)));
        assert_eq!(calls.map(|call| driver.count(call).unwrap()), [1, 2, 2]);

        workers_of(std::process::id()).into_iter().for_each(|worker| signal(worker, Signal::KILL));
        // The frame that finds the worker dead may be done in software; it is right either way.
        frame(&mut editor, 0.5);
        assert!(frame(&mut editor, 0.5));
        // Those of the two filters, and the new context's known answer.
        assert_eq!(driver.count("clCreateProgramWithBinary").unwrap(), 3);
        driver.clear_journal().unwrap();
        assert!((0..10).all(|_| frame(&mut editor, 0.9)));
        assert_eq!(calls.map(|call| driver.count(call).unwrap()), [0, 0, 0]);

        host.choose_device(Some(&gpuhost::DeviceId::software())).unwrap();
        assert!(!frame(&mut editor, 0.9));
    });
}

gpuhost::interface! {
    name = "editor.filter", revision = 1;
    /// The editor's interface, changed without a new revision.
    trait Drifted {
        fn apply(&self, gpu: &Lease, picture: &Buffer<[u8; 4]>, width: u32, strength: f32) -> Result<()>;
        fn apply_in_software(&self, picture: &mut [Pixel], width: u32, strength: f32) -> Result<()>;
    }
}

#[test]
fn a_plugin_built_for_another_form_of_the_interface_is_refused_with_the_difference() {
    Machine::inside(Machine::default, |_| {
        let found = host_with_filters().lookup::<dyn Drifted>().unwrap();
        assert_eq!(found.len(), 2);
        for filter in found {
            fails(filter.implementation.map(drop), ErrorKind::Plugin, "Buffer<[f32; 4]>");
        }
    });
}

#[test]
fn the_editor_program_saves_its_last_frame() {
    let machine = Machine::with_pocl();
    let ran = Ran::of(machine.command(built("editor")).arg("last.png").args(PLUGINS.map(built)));
    ran.exits(0).says("1000 frames on ");
    let file = std::io::BufReader::new(std::fs::File::open(machine.path("last.png")).unwrap());
    let mut pixels = vec![0; 256 * 256 * 4];
    png::Decoder::new(file).read_info().unwrap().next_frame(&mut pixels).unwrap();
    assert_eq!(pixels[(128 * 256 + 64) * 4..][..4], [112, 224, 112, 255]);
}
