//! What is done differently for a discrete card, and for one maker's driver.

use gpuhost::ErrorKind::Unsupported;
use gpuhost::{Area, Format};
use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Action, Device, Fault, Platform, Scenario};

use crate::machines::*;

const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;

fn card_of(vendor: u32) -> Scenario {
    Scenario::with_devices([Device::gpu("Alpha").vendor_id(vendor)])
}

#[test]
fn small_uploads_to_an_nvidia_card_land_in_their_range_at_any_size_and_offset() {
    Machine::inside(Machine::default, |machine| {
        let driver = machine.add_driver("acme", &card_of(NVIDIA).record("clEnqueueWrite*"));
        let (gpu, mut data) = (lease(&host(), "Alpha"), noise(50_000, 0));
        let buffer = gpu.upload(&data).unwrap();
        for (at, len) in
            [(0, 4095), (1, 4096), (7, 4097), (30_001, 19_999), (2, 32_767), (9, 32_768)]
        {
            let small = noise(len, len as u64);
            buffer.write(at, &small).unwrap();
            data[at..][..len].copy_from_slice(&small);
            assert!(buffer.download().unwrap() == data, "{len} bytes at {at}");
        }
        assert_eq!(driver.count("clEnqueueWriteBufferRect").unwrap(), 4);
    });
}

#[test]
fn transfers_that_several_threads_copy_arrive_whole() {
    Machine::inside(
        || simulating(|_| card_of(NVIDIA)),
        |_| {
            let (gpu, data) = (lease(&host(), "Alpha"), noise((40 << 20) + 13, 1));
            let buffer = gpu.upload(&data).unwrap();
            for start in [0, 1, 39 << 20, (37 << 20) + 5] {
                let mut back = vec![0; data.len() + 3 - start];
                buffer.read(start, &mut back[3..]).unwrap();
                assert!(back[..3] == [0; 3] && back[3..] == data[start..], "from {start}");
            }
            let (area, pitch) = (Area { x: 0, y: 0, width: 1001, height: 999 }, 4011);
            let image = gpu.image(Format::RGBA8, area.width, area.height).unwrap();
            image.write(area, &data, Some(pitch)).unwrap();
            let mut back = vec![7u8; pitch * area.height];
            image.read(area, &mut back, Some(pitch)).unwrap();
            for (got, sent) in back.chunks(pitch).zip(data.chunks(pitch)) {
                assert!(got[..4004] == sent[..4004] && got[4004..] == [7; 7]);
            }
        },
    );
}

#[test]
fn a_grid_that_rocm_would_cut_short_is_refused() {
    Machine::inside(
        || simulating(|_| card_of(AMD)),
        |_| {
            let gpu = lease(&host(), "Alpha");
            let idle = gpu.build("kernel void idle(void) {}").unwrap().kernel("idle").unwrap();
            fails(idle.launch(1 << 32, ()).unwrap().wait(), Unsupported, "grid is beyond");
            assert_eq!(add(&gpu).unwrap(), SUM);
        },
    );
}

#[test]
fn a_launch_that_needs_too_many_resources_fails_and_leaves_the_context_usable() {
    Machine::inside(
        || with_fault(Fault::at("clEnqueueNDRangeKernel", Action::Error(-5))),
        |machine| {
            let gpu = lease(&host(), "Alpha");
            assert_eq!(add(&gpu).unwrap(), SUM);
            machine.write("armed", "");
            fails(add(&gpu), Unsupported, "more registers");
            disarm(machine);
            assert_eq!(add(&gpu).unwrap(), SUM);
        },
    );
}

#[test]
#[cfg(unix)]
fn a_launch_in_process_starts_before_anything_waits_for_it() {
    Machine::inside(Machine::default, |machine| {
        let driver = machine.add_driver("acme", &card_of(AMD).record("clFlush"));
        let host = in_process();
        let gpu = lease(&host, "Alpha");
        let idle = gpu.build("kernel void idle(void) {}").unwrap().kernel("idle").unwrap();
        driver.clear_journal().unwrap();
        idle.launch(1, ()).unwrap();
        assert_eq!(driver.count("clFlush").unwrap(), 1);
    });
}

#[test]
fn a_kernel_gets_each_launchs_own_arguments_also_after_one_was_refused() {
    Machine::inside(
        || with_fault(Fault::at("clSetKernelArg", Action::Error(-50))),
        |machine| {
            let gpu = lease(&host(), "Alpha");
            let program = gpu.build("kernel void bump(global int *x, int by) { *x += by; }");
            let bump = program.unwrap().kernel("bump").unwrap();
            let [a, b] = [0; 2].map(|_| gpu.buffer::<i32>(1).unwrap());
            for (buffer, by) in [(&a, 1), (&a, 1), (&a, 10), (&b, 10)] {
                bump.launch(1, (buffer, by)).unwrap().wait().unwrap();
            }
            machine.write("armed", "");
            assert!(bump.launch(1, (&a, 100)).unwrap().wait().is_err());
            disarm(machine);
            bump.launch(1, (&a, 100)).unwrap();
            assert_eq!([a, b].map(|it| it.download().unwrap()[0]), [112, 10]);
        },
    );
}

#[test]
fn an_amd_card_is_known_by_its_own_query_unless_two_domains_have_that_address() {
    let rocm =
        |bus| Device::gpu("gfx").extension("cl_amd_device_attribute_query").pci(0, bus, 0, 0);
    let machine =
        simulating(|_| Scenario::new().platform(Platform::new("ROCm").devices([rocm(3), rocm(4)])));
    for address in ["0002:03:00.0", "0000:04:00.0", "0001:04:00.0"] {
        machine.write(&format!("sys/bus/pci/devices/{address}/class"), "0x030000\n");
        machine.write(&format!("sys/bus/pci/devices/{address}/vendor"), "0x1002\n");
    }
    let ids: Vec<_> = machine.devices().iter().map(|it| it["id"].clone()).collect();
    assert_eq!(ids, ["rocm-0002-03-00-0", "rocm-gfx-0", "software"]);
}
