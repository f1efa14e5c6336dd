//! Buffers hold what was put in them, however it got there.

use gpuhost::ErrorKind::{Invalid, OutOfMemory};
use gpuhost::{Context, Pod, Request};
use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Action, Device, Fault, Scenario};

use crate::machines::*;

const MIB: usize = 1 << 20;

#[test]
fn a_buffer_follows_a_vector_through_random_writes_fills_copies_and_reads() {
    fn follow<T: Pod + PartialEq>(gpu: &Context, len: usize) {
        let mut random = fastrand::Rng::with_seed(size_of::<T>() as u64);
        let (buffer, mut model) = (gpu.buffer::<T>(len).unwrap(), vec![T::zeroed(); len]);
        for step in 0..60 {
            let count = random.usize(0..=len / 2);
            let (at, from) = (random.usize(0..=len - count), random.usize(0..=len - count));
            let data: Vec<T> =
                gpuhost::bytemuck::pod_collect_to_vec(&noise((count + 1) * size_of::<T>(), step));
            match step % 4 {
                0 => {
                    buffer.write(at, &data[1..]).unwrap();
                    model[at..at + count].copy_from_slice(&data[1..]);
                }
                1 => {
                    buffer.fill(at..at + count, data[0]).unwrap();
                    model[at..at + count].fill(data[0]);
                }
                2 if at.abs_diff(from) < count => {
                    fails(buffer.copy_from(at, &buffer, from..from + count), Invalid, "overlap");
                }
                2 => {
                    buffer.copy_from(at, &buffer, from..from + count).unwrap();
                    model.copy_within(from..from + count, at);
                }
                _ => {
                    assert!(buffer.download_range(at..at + count).unwrap() == model[at..at + count])
                }
            }
        }
        assert!(buffer.download().unwrap() == model, "with values of {} bytes", size_of::<T>());
    }
    on_each_driver(|gpu| {
        follow::<u8>(gpu, 1001);
        follow::<[u8; 3]>(gpu, 1001);
        follow::<u64>(gpu, 77);
        follow::<[u32; 3]>(gpu, 300);
        follow::<[u8; 128]>(gpu, 33);
        follow::<[u8; 256]>(gpu, 33);
    });
}

#[test]
fn transfers_of_every_size_arrive_whole_also_when_many_are_queued_or_threads_share_a_context() {
    on_each_driver(|gpu| {
        // Oclgrind keeps a record for every byte.
        let largest = if gpu.device().platform == "Oclgrind" { 5 * MIB } else { 39 * MIB };
        let data = noise(largest + MIB, 1);
        let edges = [4096, 128 << 10, 2 * MIB, 4 * MIB].into_iter().flat_map(|n| [n - 1, n, n + 1]);
        for (skip, len) in edges.chain([1, largest / 4 + 7, largest + 3]).enumerate() {
            let data = &data[skip..][..len];
            assert!(gpu.upload(data).unwrap().download().unwrap() == data, "{len} bytes");
        }

        // More than the pinned memory holds, with no wait between them.
        let (buffer, mut random, mut at) =
            (gpu.buffer::<u8>(largest.min(12 * MIB)).unwrap(), fastrand::Rng::with_seed(2), 0);
        while at < buffer.len() {
            let len = random.usize(1..12_000).min(buffer.len() - at);
            buffer.write(at, &data[at..at + len]).unwrap();
            at += len;
        }
        assert!(buffer.download().unwrap() == data[..at]);

        std::thread::scope(|scope| {
            for thread in 0..4 {
                let (gpu, data) = (gpu.context(), &data);
                scope.spawn(move || {
                    for round in 0..10 {
                        let data = &data[thread * MIB + round..][..1 + round * 70_001];
                        assert!(gpu.upload(data).unwrap().download().unwrap() == data);
                        assert_eq!(add(gpu).unwrap(), SUM);
                    }
                });
            }
        });
    });
}

#[test]
fn empty_buffers_host_buffers_and_casts_work_and_ranges_outside_are_named() {
    on_each_driver(|gpu| {
        let add = gpu.build(ADD).unwrap().kernel("add").unwrap();
        let empty = gpu.upload::<f32>(&[]).unwrap();
        empty.fill(.., 1.0).and(empty.copy_from(0, &empty, ..)).unwrap();
        add.launch(0, (&empty, &empty, &empty)).unwrap().wait().unwrap();
        assert_eq!(empty.download().unwrap(), [0f32; 0]);
        assert_eq!(gpu.host_buffer::<f32>(0).unwrap().view().unwrap(), [0f32; 0]);

        let (mut x, mut sum) =
            (gpu.host_buffer::<f32>(3).unwrap(), gpu.host_buffer::<f32>(3).unwrap());
        assert_eq!(x.view().unwrap(), [0.0; 3]);
        for round in [1.0, 2.0, 3.0] {
            x.fill_with(|x| x.fill(round)).unwrap();
            add.launch(2, (&x, &x, &sum)).unwrap();
        }
        // Filling again must not reach the launch that is still queued.
        x.fill_with(|x| x.fill(9.0)).unwrap();
        drop(x);
        assert_eq!(sum.view().unwrap(), [6.0, 6.0, 0.0]);

        assert_eq!(sum.cast::<u32>().unwrap().download_range(..=0).unwrap(), [6.0f32.to_bits()]);
        fails(sum.cast::<u64>(), Invalid, "12 bytes are not whole values of 8 bytes");
        fails(sum.write(2, &[0.0; 2]), Invalid, "2..4 is outside a buffer of 3 values");
        fails(sum.read(usize::MAX, &mut [0.0]), Invalid, "is outside a buffer of 3 values");
        fails(sum.fill(4.., 0.0), Invalid, "4..3 is outside");
        fails(sum.download_range(..=usize::MAX), Invalid, "is outside");
        fails(empty.copy_from(0, &sum, ..), Invalid, "0..3 is outside a buffer of 0 values");
    });
}

#[test]
#[cfg(unix)]
fn data_is_copied_between_devices_and_never_passed_to_anothers_kernel() {
    Machine::inside(with_real_drivers, |_| {
        let host = host();
        let (one, other, data) =
            (lease(&host, "pocl"), lease(&host, "rusticl"), noise(33 * MIB, 3));
        let (from, to) = (one.upload(&data).unwrap(), other.buffer::<u8>(data.len()).unwrap());
        to.copy_from(2, &from, 5..).unwrap();
        assert!(to.download().unwrap() == [&[0; 2], &data[5..], &[0; 3]].concat());

        let [first, second] =
            [&one, &other].map(|gpu| gpu.image(gpuhost::Format::RGBA8, 2, 1).unwrap());
        first.write(first.area(), &[1u32, 2], None).unwrap();
        second.copy_from([0, 0], &first, gpuhost::Area { x: 1, width: 1, ..first.area() }).unwrap();
        assert_eq!(second.download::<u32>().unwrap(), [2, 0]);

        let (add, x) =
            (other.build(ADD).unwrap().kernel("add").unwrap(), from.cast::<f32>().unwrap());
        fails(
            add.launch(1, (&x, &x, &x)),
            Invalid,
            &format!("it belongs to a context on {}", one.device_id()),
        );
    });
}

#[test]
fn running_out_of_memory_is_no_fault_and_names_the_request_and_the_limit() {
    let machine = || {
        simulating(|machine| {
            let full =
                Fault::at("clCreateBuffer", Action::Error(-4)).while_exists(machine.path("armed"));
            Scenario::with_devices([Device::gpu("Alpha").global_memory(64 << 20)]).fault(full)
        })
    };
    Machine::inside(machine, |machine| {
        let gpu = &host().lease(Request::any()).unwrap();
        assert_eq!(add(gpu).unwrap(), SUM);
        fails(
            gpu.buffer::<f32>(5 * MIB),
            OutOfMemory,
            "cannot allocate 20.0 MiB on Alpha: its largest buffer is 16.0 MiB",
        );
        fails(
            gpu.buffer::<u8>(16 * MIB + 1),
            OutOfMemory,
            "16777217 bytes on Alpha: its largest buffer is 16777216 bytes",
        );
        fails(gpu.buffer::<f64>(usize::MAX), OutOfMemory, "its largest buffer");

        let held: Vec<_> = (0..4).map(|_| gpu.buffer::<u8>(14 * MIB).unwrap()).collect();
        assert_eq!(gpu.available_memory().unwrap(), 8 << 20);
        fails(gpu.buffer::<u8>(9 * MIB), OutOfMemory, "holds 56.0 MiB of the 64.0 MiB");
        drop(held);

        // As when another application has the memory.
        machine.write("armed", "");
        fails(
            gpu.buffer::<u8>(100),
            OutOfMemory,
            "allocating 100 bytes failed: the device is out of memory (CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)",
        );
        disarm(machine);
        assert_eq!((gpu.available_memory().unwrap(), add(gpu).unwrap()), (64 << 20, SUM.into()));
    });
}
