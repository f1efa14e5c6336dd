//! The `mandelbrot` job, held against the plainest possible loop.

use std::fs;

use gpuhost_harness::simulated::{Device, Scenario};
use gpuhost_harness::{Machine, json};

const SIZE: [usize; 2] = [97, 55];

struct View {
    center: [f64; 2],
    span: f64,
    iterations: u32,
}

const DEEP: View =
    View { center: [-0.743643887037151, 0.13182590420533], span: 1e-6, iterations: 10_000 };
const WHOLE: View = View { center: [-0.5, 0.0], span: 3.0, iterations: 1000 };

impl View {
    fn command(&self, more: &str) -> String {
        let (View { center: [x, y], span, iterations }, [width, height]) = (self, SIZE);
        format!(
            "mandelbrot --json -o out.npy --size {width}x{height} --center {x},{y} --width {span} --iterations {iterations} {more}"
        )
    }

    /// The share of the pixels in `out.npy` that a scalar loop agrees with.
    fn agreement(&self, machine: &Machine) -> f64 {
        let file = npyz::NpyFile::new(fs::File::open(machine.path("out.npy")).unwrap()).unwrap();
        let [width, height] = SIZE;
        assert_eq!(file.shape(), [height as u64, width as u64]);
        let agrees = |&(pixel, count): &(usize, u32)| {
            let step = self.span / width as f64;
            let cx = self.center[0] + ((pixel % width) as f64 - width as f64 / 2.0) * step;
            let cy = self.center[1] - ((pixel / width) as f64 - height as f64 / 2.0) * step;
            let (mut x, mut y, mut steps) = (0.0, 0.0, 0);
            while steps < self.iterations && x * x + y * y <= 4.0 {
                (x, y, steps) = (x * x - y * y + cx, 2.0 * x * y + cy, steps + 1);
            }
            count == steps
        };
        file.into_vec().unwrap().into_iter().enumerate().filter(agrees).count() as f64
            / (width * height) as f64
    }
}

#[test]
fn a_device_and_software_both_agree_with_a_scalar_loop() {
    let machine = Machine::with_pocl();
    // Counts past 65,535 take the wider type.
    let long = View { center: [-0.75, 0.1], span: 3.0, iterations: 70_000 };
    for device in ["pocl", "software"] {
        for (view, least) in [(&DEEP, 0.97), (&WHOLE, 0.99), (&long, 0.99)] {
            machine.gpuhost(&view.command(&format!("--device {device}"))).exits(0);
            assert!(view.agreement(&machine) >= least, "{device}: {}", view.agreement(&machine));
        }
    }
}

#[test]
fn a_gpu_without_fp64_renders_a_wide_view_and_leaves_a_deep_one_to_software() {
    let machine = Machine::default();
    machine.add_driver("acme", &Scenario::with_devices([Device::gpu("Alpha").fp64(false)]));
    assert_eq!(
        machine.gpuhost(&WHOLE.command("")).json()["ran_on"],
        json!([machine.devices()[0]["id"]])
    );
    assert!(WHOLE.agreement(&machine) >= 0.99);
    assert_eq!(
        machine.gpuhost(&DEEP.command("")).says("no double precision").json()["ran_on"],
        json!(["software"])
    );
}

#[test]
fn with_no_driver_it_writes_a_picture_in_software_and_says_what_to_install() {
    let machine = Machine::default();
    let ran = machine.gpuhost("mandelbrot --size 64x48").exits(0);
    assert!(
        ran.out.contains("in software")
            && ran.err.contains("no GPU was used")
            && ran.err.contains(if cfg!(windows) { "Install your GPU's" } else { "apt install" }),
        "{ran:?}"
    );
    let mut picture =
        png::Decoder::new(std::io::Cursor::new(fs::read(machine.path("mandelbrot.png")).unwrap()))
            .read_info()
            .unwrap();
    let mut pixels = vec![0; 64 * 48];
    assert_eq!(
        picture.next_frame(&mut pixels).map(|frame| (frame.width, frame.height)).unwrap(),
        (64, 48)
    );
    assert_ne!(pixels[0], pixels[24 * 64 + 32]);
}

#[test]
fn a_wrong_argument_is_named_and_nothing_is_written() {
    let machine = Machine::default();
    for (words, cause) in [
        ("--size 0x4", "--size 0x4"),
        ("--size 60000x60000", "at most"),
        ("--center 0,5,0,1", "decimal points"),
        ("--width -1", "above zero"),
        ("--width nan", "must be a number"),
        ("--iterations 0", "from 1 to"),
        ("-o out.jpg", ".png or .npy"),
    ] {
        machine.gpuhost(&format!("mandelbrot {words}")).exits(2).says(cause);
    }
    machine.gpuhost("mandelbrot -o missing/out.png").exits(1).says("cannot write missing/out.png");
    assert!(!machine.path("mandelbrot.png").exists());
}

#[test]
#[cfg(unix)]
fn a_picture_goes_through_a_link_keeps_the_mode_and_leaves_nothing_when_interrupted() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let machine = Machine::default();
    let (target, link) = (machine.path("pictures/real.npy"), machine.path("link.npy"));
    std::fs::create_dir(machine.path("pictures")).unwrap();
    symlink("pictures/real.npy", &link).unwrap();
    machine.gpuhost("mandelbrot --size 8x8 -o link.npy").exits(0);
    std::fs::set_permissions(&target, PermissionsExt::from_mode(0o600)).unwrap();
    machine.gpuhost("mandelbrot --size 16x16 -o link.npy").exits(0);
    let saved = target.metadata().unwrap();
    assert!(link.is_symlink() && saved.len() > 1024 && saved.permissions().mode() & 0o777 == 0o600);

    let mut command =
        machine.gpuhost_command("mandelbrot --size 8000x8000 --iterations 1 -o link.npy");
    let mut writer = command.spawn().unwrap();
    let is_draft = |file: std::fs::DirEntry| {
        file.path().read_link().is_ok_and(|it| it.starts_with(machine.path("pictures")))
            && file.path().metadata().is_ok_and(|it| it.len() > 0)
    };
    let files = || std::fs::read_dir(format!("/proc/{}/fd", writer.id())).unwrap().flatten();
    gpuhost_harness::eventually("it is writing", || files().any(is_draft).then_some(()));
    gpuhost_harness::signal(writer.id(), gpuhost_harness::Signal::INT);
    assert!(!writer.wait().unwrap().success());
    assert_eq!(machine.path("pictures").read_dir().unwrap().count(), 1);
    assert_eq!(target.metadata().unwrap().len(), saved.len());
}
