//! Images keep their pixels through padded rows and regions. The tour tries each format and sampler.

use gpuhost::ErrorKind::{Invalid, NoDevice, Unsupported};
use gpuhost::{Area, Format, Request};
use gpuhost_harness::Machine;
use gpuhost_harness::simulated::{Device, Scenario};

use crate::machines::*;

#[test]
fn regions_of_a_large_image_are_written_and_read_with_any_row_pitch() {
    on_each_driver(|gpu| {
        let (width, height) = (1201, 1003);
        let image = gpu.image(Format::RGBA8, width, height).unwrap();
        let (mut model, mut random) = (vec![0u8; width * height * 4], fastrand::Rng::with_seed(1));
        let rows =
            |area: Area| (area.y..area.y + area.height).map(move |y| (y * width + area.x) * 4);
        let mut region = || {
            let (x, y) = (random.usize(..300), random.usize(..300));
            let area = Area {
                x,
                y,
                width: random.usize(1..=width - x),
                height: random.usize(1..=height - y),
            };
            (area, area.width * 4, area.width * 4 + random.usize(..3) * 5)
        };
        for seed in 0..5 {
            // The last row needs no padding after it.
            let (area, row, pitch) = region();
            let data = noise(pitch * (area.height - 1) + row, seed);
            image.write(area, &data, Some(pitch)).unwrap();
            for (at, data) in rows(area).zip(data.chunks(pitch)) {
                model[at..at + row].copy_from_slice(&data[..row]);
            }
            let (area, row, pitch) = region();
            let mut seen = vec![0xEE; pitch * (area.height + 1)];
            image.read::<u8>(area, &mut seen, Some(pitch)).unwrap();
            let mut wanted = vec![0xEE; seen.len()];
            for (at, wanted) in rows(area).zip(wanted.chunks_mut(pitch)) {
                wanted[..row].copy_from_slice(&model[at..at + row]);
            }
            assert!(seen == wanted, "{area:?} with a pitch of {pitch}");
        }
        assert!(image.download::<u8>().unwrap() == model);
    });
}

#[test]
fn an_image_is_copied_within_itself_and_wrong_sizes_are_named() {
    on_each_driver(|gpu| {
        let image = gpu.image(Format::RGBA8, 4, 2).unwrap();
        let (whole, left) = (image.area(), Area { width: 2, ..image.area() });
        image.write(left, &[1u32, 2, 3, 4], None).unwrap();
        image.copy_from([2, 0], &image, left).unwrap();
        image.write::<u8>(Area::default(), &[], None).unwrap();
        assert_eq!(image.download::<u32>().unwrap(), [1, 2, 1, 2, 3, 4, 3, 4]);

        fails(image.copy_from([1, 0], &image, left), Invalid, "overlap");
        fails(image.copy_from([3, 0], &image, left), Invalid, "is outside a 4x2 image");
        fails(image.write(whole, &[0u8; 31], None), Invalid, "4x2 pixels take 32 bytes, not 31");
        fails(
            image.write(whole, &[0u8; 64], Some(15)),
            Invalid,
            "pitch of 15 is under a row's 16 bytes",
        );
        let negative_pitch = -16isize as usize;
        fails(image.write(whole, &[0u8; 32], Some(negative_pitch)), Invalid, "bytes, not 32");
        fails(
            image.download::<u64>(),
            Invalid,
            "a pixel of 4 bytes is not whole values of 8 bytes",
        );
        let floats = gpu.image(Format::RGBA_F32, 4, 2).unwrap();
        fails(floats.copy_from([0, 0], &image, whole), Invalid, "cannot copy an image of");
        fails(gpu.image(Format::RGBA8, 0, 2), Invalid, "cannot be 0x2");
        let [width, height] = gpu.device().max_image_size.unwrap();
        fails(
            gpu.image(Format::RGBA8, width + 1, 1),
            Unsupported,
            &format!("its largest is {width}x{height}"),
        );
    });
}

#[test]
fn a_device_without_images_says_so_and_is_not_lent_for_them() {
    let machine = || simulating(|_| Scenario::with_devices([Device::gpu("Alpha").images(false)]));
    Machine::inside(machine, |_| {
        let host = host();
        fails(host.lease(Request::any().images()), NoDevice, "images");
        let gpu = lease(&host, "alpha");
        assert_eq!(gpu.image_formats().unwrap(), []);
        fails(gpu.image(Format::RGBA8, 1, 1), Unsupported, "Alpha has no images");
    });
}

#[test]
#[cfg(unix)]
fn a_format_that_the_device_does_not_list_is_unsupported_and_no_fault() {
    Machine::inside(with_real_drivers, |_| {
        let (host, format) =
            (host(), Format { channels: gpuhost::Channels::Bgra, ..Format::RGBA_F32 });
        // Oclgrind makes images of any format.
        for gpu in ["pocl", "rusticl"].map(|driver| lease(&host, driver)) {
            assert!(!gpu.image_formats().unwrap().contains(&format));
            fails(gpu.image(format, 2, 2), Unsupported, "has no Bgra images of F32");
            assert_eq!(add(&gpu).unwrap(), SUM);
        }
    });
}
