//! The stops for parts of buffers, volumes, shared memory and properties.

use gpuhost::{Area, Format, Nullable, Property, Result, Scalar};

use crate::{Tour, check, noise, same};

const KERNELS: &str = include_str!("memory.cl");

pub fn rectangles(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request().images())?;
    let (area, pixels) = (Area { x: 2, y: 1, width: 3, height: 2 }, [1u32, 2, 3, 4, 5, 6]);
    let (wide, narrow) = (gpu.buffer::<u32>(8 * 4)?, gpu.buffer::<u32>(4 * 2)?);
    wide.write_area(area, 8, &pixels)?;
    same(&wide.download_range(9..22)?, &[0, 1, 2, 3, 0, 0, 0, 0, 0, 4, 5, 6, 0])?;
    same(&wide.download_area(area, 8)?, &pixels)?;
    narrow.copy_area_from([1, 0], 4, &wide, area, 8)?;
    same(&narrow.download()?, &[0, 1, 2, 3, 0, 4, 5, 6])?;

    let (image, mut pinned) = (gpu.image(Format::RGBA8, 5, 3)?, gpu.host_buffer::<u32>(7)?);
    pinned.fill_with(|values| values[1..].copy_from_slice(&pixels))?;
    image.copy_from_buffer(area, &pinned, 1)?;
    let whole = image.download_async::<u32>();
    image.copy_to_buffer(Area { x: 3, width: 2, ..area }, &narrow, 2)?;
    same(&whole.wait()?, &[0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 0, 0, 4, 5, 6])?;
    same(&narrow.download()?, &[0, 1, 2, 3, 5, 6, 5, 6])?;
    Ok("between buffers, from pinned memory to an image, and back".into())
}

pub fn volumes(tour: &Tour) -> Result<String> {
    let (gpu, size) = (tour.host.lease(tour.request().images())?, [3, 2, 4]);
    let format = Format { channel_type: gpuhost::ChannelType::U8, ..Format::RGBA8 };
    let (volume, layers) = (gpu.volume(format, size)?, gpu.image_array(format, size)?);
    let (bytes, out) = (noise(3 * 2 * 4 * 4), gpu.buffer::<u32>(4)?);
    volume.write([0; 3], size, &bytes)?;
    layers.write([0, 0, 1], [3, 2, 3], &bytes[24..])?;
    gpu.build(KERNELS)?.kernel("depth")?.launch(4, (&volume, &layers, &out))?;
    let kept = [&[0; 24], &bytes[24..]].concat();
    let wanted =
        [0, 24, 48, 72].map(|at| u32::from(bytes[at + 16]) * 256 + u32::from(kept[at + 9]));
    same(&out.download()?, &wanted)?;
    same(&volume.download::<u8>()?, &bytes)?;
    same(&layers.download::<u8>()?, &kept)?;
    Ok("a 3D image and an array, written, read by a kernel and downloaded".into())
}

pub fn views(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request())?;
    let add = gpu.build(KERNELS)?.kernel("add_if_given")?;
    let len = gpu.property(Property::ViewAlignment)? as usize;
    let (whole, fives) = (gpu.upload(&vec![1u32; 3 * len])?, gpu.upload(&vec![5u32; len])?);
    let tail = whole.view_of(len..)?;
    let last = tail.view_of(len..)?;
    add.launch(2 * len, (&tail, Nullable::<u32>(None)))?;
    drop(tail);
    add.launch(len, (&last, Nullable(Some(&fives))))?;
    same(&whole.download()?, &[1, 1001, 1006].map(|value| vec![value; len]).concat())?;
    Ok(format!("a view of a view, aligned to {len} bytes"))
}

pub fn shared_buffer(tour: &Tour) -> Result<String> {
    let (gpu, len) = (tour.host.lease(tour.request())?, tour.size(1001, 1_000_001));
    let add = gpu.build(KERNELS)?.kernel("add_if_given")?;
    let mut shared = gpu.shared_buffer::<u32>(len)?;
    same(shared.view()?, &vec![0; len])?;
    for round in 0..3 {
        // The launch must be over before the values are filled in.
        add.launch(len, (&shared, Nullable::<u32>(None)))?;
        shared.fill_with(|values| values.fill(round))?;
        add.launch(len, (&shared, Nullable::<u32>(None)))?;
        same(shared.view()?, &vec![round + 1000; len])?;
    }
    Ok(if gpu.device().shares_memory { "with no twin" } else { "with a twin" }.into())
}

pub fn properties(tour: &Tour) -> Result<String> {
    const CL_DEVICE_NAME: u32 = 0x102B;
    let gpu = tour.host.lease(tour.request())?;
    let name = gpu.property_bytes(Property::Native(CL_DEVICE_NAME))?;
    check(String::from_utf8_lossy(&name).contains(&gpu.device().name), "its name is another")?;
    let kernel = gpu.build(KERNELS)?.kernel("add_if_given")?;
    let multiple = kernel.property(Property::WorkGroupMultiple)?;
    let (private, local) =
        (kernel.property(Property::PrivateMemory)?, gpu.property(Property::LocalMemory)?);
    let width = gpu.property(Property::VectorWidth(Scalar::F32))?;
    check(multiple > 0 && width > 0 && local >= 1024, format!("{multiple}, {width} and {local}"))?;
    Ok(format!("groups of {multiple}, {private} B private, {local} B local, float{width}"))
}
