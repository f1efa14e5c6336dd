//! A launch of an awkward size gets good work-groups where no kernel can tell, and gives the same result.

use std::sync::{Arc, Mutex};

use gpuhost::{ErrorKind, Grid, Host, Kernel, Lease, Request};
use gpuhost_harness::simulated::{Action, Device, Fault, Installed, Scenario};
use gpuhost_harness::{Machine, eventually};

use crate::machines::*;

const PRIME: usize = 100_003;

/// Each item adds a number that only it has to a place that only it has.
const STAMP: &str = "kernel void stamp(global uint *x, uint4 first, uint4 size) {
    uint4 id = (uint4)(get_global_id(0), get_global_id(1), get_global_id(2), 0);
    uint4 at = id - first;
    if (at.x < size.x && at.y < size.y && at.z < size.z)
        x[(at.z * size.y + at.y) * size.x + at.x] += id.x * 31 + id.y * 977 + id.z * 65537 + get_work_dim();
}";

fn stamp(
    gpu: &Lease,
    kernel: &Kernel,
    grid: Grid,
    first: [usize; 3],
    size: [usize; 3],
) -> Vec<u32> {
    let x = gpu.buffer::<u32>(size.iter().product()).unwrap();
    let vector = |[x, y, z]: [usize; 3]| [x as u32, y as u32, z as u32, 0];
    kernel.launch(grid, (&x, vector(first), vector(size))).unwrap();
    x.download().unwrap()
}

fn alpha(machine: &Machine) -> Installed {
    machine.add_driver("acme", &Scenario::with_devices([Device::gpu("Alpha")]).record(LAUNCH))
}

/// How many launches the driver gets during `work`.
fn launches(driver: &Installed, work: impl FnOnce()) -> usize {
    driver.clear_journal().unwrap();
    work();
    driver.count(LAUNCH).unwrap()
}

#[test]
fn any_grid_gives_the_result_of_one_plain_launch() {
    Machine::inside(Machine::default, |machine| {
        let driver = alpha(machine);
        let gpu = lease(&host(), "alpha");
        let kernel = gpu.build(STAMP).unwrap().kernel("stamp").unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut split = 0;
        for case in 0..12 {
            let (long, other) = (random.usize(20_000..40_000) | 1, random.usize(1..6));
            let first = [(); 3].map(|()| random.usize(..2) * random.usize(..1000));
            let (size, first, grid) = match case % 4 {
                0 => ([long, 1, 1], [first[0], 0, 0], Grid::new(long).offset(first[0])),
                1 => {
                    let grid = Grid::new([long, other]).offset([first[0], first[1]]);
                    ([long, other, 1], [first[0], first[1], 0], grid)
                }
                2 => ([3, long, other], first, Grid::new([3, long, other]).offset(first)),
                _ => ([3, 5, long], first, Grid::new([3, 5, long]).offset(first)),
            };
            let single_items = [Grid::new(1), Grid::new([1, 1]), Grid::new([1, 1, 1])];
            let plain = grid.local(single_items[(case % 4).min(2)]);
            let expected = stamp(&gpu, &kernel, plain, first, size);
            assert!(!expected.contains(&0));
            let check =
                |grid| assert!(stamp(&gpu, &kernel, grid, first, size) == expected, "{grid:?}");
            split += launches(&driver, || check(grid)) - 1;
            assert_eq!(launches(&driver, || check(grid.padded())), 1);
        }
        assert!(split >= 4, "only {split} were split");
    });
}

#[test]
fn a_narrow_grid_that_a_good_work_group_divides_is_one_launch_with_the_same_result() {
    Machine::inside(Machine::default, |machine| {
        let driver = alpha(machine);
        let gpu = lease(&host(), "alpha");
        let kernel = gpu.build(STAMP).unwrap().kernel("stamp").unwrap();
        let (first, size) = ([7, 9, 0], [2, 10_000, 1]);
        let grid = Grid::new([2, 10_000]).offset([7, 9]);
        let expected = stamp(&gpu, &kernel, grid.local([1, 1]), first, size);

        let check = || assert!(stamp(&gpu, &kernel, grid, first, size) == expected);
        assert_eq!(launches(&driver, check), 1);
    });
}

#[test]
fn real_drivers_give_the_same_result_for_a_prime_length() {
    on_each_driver(|gpu| {
        let kernel = gpu.build(STAMP).unwrap().kernel("stamp").unwrap();
        let stamps = stamp(gpu, &kernel, Grid::new(4099), [0; 3], [4099, 1, 1]);
        assert!(stamps.into_iter().eq((0..4099).map(|id| id * 31 + 1)));
    });
}

#[test]
fn a_kernel_that_can_see_the_grid_gets_one_launch_however_it_asks_and_the_log_says_so_once() {
    Machine::inside(Machine::default, |machine| {
        let log = Mutex::new(std::fs::File::create(machine.path("log")).unwrap());
        tracing_subscriber::fmt().with_env_filter("info").with_writer(log).init();
        let printed = Arc::new(Mutex::new(String::new()));
        let sink = printed.clone();
        let driver = alpha(machine);
        let builder =
            Host::builder("test").on_device_output(move |line| *sink.lock().unwrap() += line);
        let host = builder.start().unwrap();
        let gpu = lease(&host, "alpha");
        machine.write("size.h", "#define SIZE get_global_size(0)\n");
        let x = gpu.buffer::<u32>(PRIME).unwrap();
        for (name, head, value, expected) in [
            ("plainly", "", "get_global_size(0)", PRIME),
            ("included", "#include \"size.h\"", "SIZE", PRIME),
            ("in_pieces", "#define CAT(a, b) a##b", "CAT(get_glo, bal_size)(0)", PRIME),
            ("offset", "#define CAT(a, b) a##b", "CAT(get_glo, bal_offset)(0)", 0),
        ] {
            let source = format!(
                "{head}\nkernel void {name}(global uint *x) {{ x[get_global_id(0)] = {value}; }}"
            );
            let program = gpu.build(source).unwrap();
            // The compile that tells whether a split is safe must leave nothing in the log. Intel's
            // driver, which the tests use on Windows, always reports its steps there.
            assert!(!program.log().contains("error"), "{}", program.log());
            assert!(cfg!(windows) || program.log().is_empty(), "{}", program.log());
            let kernel = program.kernel(name).unwrap();
            let launch = || kernel.launch(PRIME, (&x,)).unwrap().wait().unwrap();
            assert_eq!(launches(&driver, launch) + launches(&driver, launch), 2, "{name}");
            assert!(x.download().unwrap() == [expected as u32; PRIME], "{name}");
        }
        let log = eventually("the advice is logged", || {
            Some(machine.read("log")).filter(|log| log.contains("`offset`"))
        });
        assert_eq!(log.matches("`plainly` may run many times as long").count(), 1, "{log}");
        assert!(!printed.lock().unwrap().contains("padded"));
    });
}

#[test]
fn a_split_launch_is_one_launch_from_the_cache_to_its_timer_and_in_its_errors() {
    Machine::inside(Machine::default, |machine| {
        let scenario = Scenario::with_devices([Device::gpu("Alpha")]).record(LAUNCH);
        let driver = machine.add_driver("acme", &scenario);
        drop(lease(&host(), "alpha").build(ADD).unwrap());

        // A context's first launch is its known answer, so this refuses the fourth part of ours.
        let refusal = Fault::at(LAUNCH, Action::Error(-30)).from_call(5);
        driver.replace_silently(&scenario.fault(refusal)).unwrap();
        let host = host();
        let gpu = host.lease(Request::any()).unwrap();
        let program = gpu.build(ADD).unwrap();
        assert!(program.was_cached());
        let add = program.kernel("add").unwrap();
        let (ones, sum) = (gpu.upload(&[1f32; PRIME]).unwrap(), gpu.buffer::<f32>(PRIME).unwrap());
        let timed = || {
            let time = add.launch_timed(PRIME, (&ones, &ones, &sum)).unwrap().elapsed().unwrap();
            assert!(!time.is_zero());
        };
        assert_eq!(launches(&driver, timed), 2);
        assert!(sum.download().unwrap() == [2.0; PRIME]);

        add.launch(PRIME, (&ones, &sum, &sum)).unwrap();
        fails(sum.download(), ErrorKind::DriverError, "the launch of `add`");
    });
}
