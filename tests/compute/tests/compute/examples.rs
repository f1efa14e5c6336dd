//! The examples against their CPU references, on each real driver and on none.

use gpuhost_examples::matrix::{self, Matrix};
use gpuhost_examples::{blur, reduction};
use gpuhost_harness::simulated::Fault;
use gpuhost_harness::{Machine, Ran, built};

use crate::machines::*;

#[test]
fn the_addition_the_product_the_reduction_and_the_blur_match_the_cpu_at_awkward_sizes() {
    on_each_driver(|gpu| {
        assert_eq!(add(gpu).unwrap(), SUM);
        for (rows, inner, columns) in [(1, 1, 1), (16, 32, 16), (17, 33, 15), (0, 3, 2), (2, 0, 3)]
        {
            let (a, b) = (Matrix::random(rows, inner, 1), Matrix::random(inner, columns, 2));
            assert_eq!(matrix::on_device(gpu, &a, &b).unwrap(), matrix::in_software(&a, &b));
        }
        // Three passes take Oclgrind too long.
        let longest = if gpu.device().platform == "Oclgrind" { 600 } else { 70_001 };
        for len in [0, 1, 256, 257, longest] {
            let values: Vec<i64> = (0..len).map(|n| (n * n % 1009 - 400) << 33).collect();
            assert_eq!(
                reduction::on_device(gpu, &values).unwrap(),
                reduction::in_software(&values)
            );
        }
        for radius in [0, 3, 12] {
            let bytes = noise(13 * 9 * 4, 1);
            let (pixels, size) = (bytes.as_chunks().0, [13, 9]);
            let got = blur::on_device(gpu, pixels, size, radius).unwrap().concat();
            let wanted = blur::in_software(pixels, size, radius).concat();
            assert_eq!((got.len(), wanted == bytes), (bytes.len(), radius == 0));
            assert!(got.iter().zip(wanted).all(|(got, wanted)| got.abs_diff(wanted) <= 1));
        }
    });
}

fn tour(machine: &Machine, device: &[&str]) -> Ran {
    Ran::of(machine.command(built("tour")).arg("--small").args(device))
}

#[test]
fn the_tour_passes_on_each_real_driver_and_with_none() {
    let machine = with_real_drivers();
    for driver in REAL_DRIVERS {
        tour(&machine, &[driver])
            .exits(0)
            .says("ok      vector addition")
            .says("ok      out of memory");
    }
    tour(&Machine::default(), &[]).exits(0).says("on software").says("ok      vector addition");
}

#[test]
fn the_tour_fails_on_a_device_that_returns_wrong_numbers() {
    let machine = with_fault(Fault::wrong_numbers());
    machine.devices();
    machine.write("armed", "");
    let ran = tour(&machine, &[]).exits(1);
    for stop in
        ["vector addition", "matrix product", "reduction", "images", "host buffer", "transfers"]
    {
        assert!(ran.out.contains(&format!("FAILED  {stop}")), "{}", ran.out);
    }
}
