//! The tour's demos of parts of buffers, volumes, shared memory and properties.
//!
//! A *demo* is a function that shows one feature and checks its result. It returns a line that says
//! what it saw, which the tour prints.

use gpuhost::{Area, ChannelType, Format, Nullable, Property, Result, Scalar};

use crate::{Tour, check, check_equal, noise};

const KERNELS: &str = include_str!("memory.cl");

/// Treats buffers as rows of values, and moves rectangles between them and an image.
pub fn rectangles(tour: &Tour) -> Result<String> {
    // How many values a row of each buffer has.
    const WIDE: usize = 8;
    const NARROW: usize = 4;

    let gpu = tour.host.lease(tour.request().images())?;
    let area = Area { x: 2, y: 1, width: 3, height: 2 };
    let pixels = [1u32, 2, 3, 4, 5, 6];
    let wide = gpu.buffer::<u32>(WIDE * 4)?;
    let narrow = gpu.buffer::<u32>(NARROW * 2)?;

    // Write a rectangle into a buffer, and read it back. Its rows start at the indices 10 and 18.
    wide.write_area(area, WIDE, &pixels)?;
    check_equal(&wide.download_range(9..22)?, &[0, 1, 2, 3, 0, 0, 0, 0, 0, 4, 5, 6, 0])?;
    check_equal(&wide.download_area(area, WIDE)?, &pixels)?;

    // Copy it to column 1 of a buffer with shorter rows.
    narrow.copy_area_from([1, 0], NARROW, &wide, area, WIDE)?;
    check_equal(&narrow.download()?, &[0, 1, 2, 3, 0, 4, 5, 6])?;

    // Copy it from offset 1 of a host buffer into an image.
    let image = gpu.image(Format::RGBA8, 5, 3)?;
    let mut pinned = gpu.host_buffer::<u32>(7)?;
    pinned.fill_with(|values| values[1..].copy_from_slice(&pixels))?;
    image.copy_from_buffer(area, &pinned, 1)?;

    // While the image is downloaded, copy the rectangle's last two columns to offset 2 of a buffer.
    let download = image.download_async::<u32>();
    image.copy_to_buffer(Area { x: 3, width: 2, ..area }, &narrow, 2)?;
    check_equal(&download.wait()?, &[0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 0, 0, 4, 5, 6])?;
    check_equal(&narrow.download()?, &[0, 1, 2, 3, 5, 6, 5, 6])?;
    Ok("between buffers, from pinned memory to an image, and back".into())
}

/// Writes a volume (a 3D image) and an array of 2D images, and has a kernel read each layer of
/// both.
pub fn volumes(tour: &Tour) -> Result<String> {
    const WIDTH: usize = 3;
    const HEIGHT: usize = 2;
    const DEPTH: usize = 4;
    const LAYER_BYTES: usize = WIDTH * HEIGHT * 4;
    // The byte of each layer that the kernel reads: the red of pixel (1, 1) in the volume, and the
    // green of pixel (2, 0) in the array.
    const VOLUME_BYTE: usize = 16;
    const ARRAY_BYTE: usize = 9;

    let gpu = tour.host.lease(tour.request().images())?;
    let size = [WIDTH, HEIGHT, DEPTH];
    let format = Format { channel_type: ChannelType::U8, ..Format::RGBA8 };
    let volume = gpu.volume(format, size)?;
    let array = gpu.image_array(format, size)?;
    let seen = gpu.buffer::<u32>(DEPTH)?;

    // Both get the same bytes, except that the array's first layer is left as zeroes.
    let volume_bytes = noise(DEPTH * LAYER_BYTES);
    let later_layers = &volume_bytes[LAYER_BYTES..];
    volume.write([0; 3], size, &volume_bytes)?;
    array.write([0, 0, 1], [WIDTH, HEIGHT, DEPTH - 1], later_layers)?;
    let array_bytes = [&[0; LAYER_BYTES], later_layers].concat();

    gpu.build(KERNELS)?.kernel("depth")?.launch(DEPTH, (&volume, &array, &seen))?;

    // The kernel packs a layer's two bytes into one number.
    let wanted: [u32; DEPTH] = std::array::from_fn(|layer| {
        let from_volume = volume_bytes[layer * LAYER_BYTES + VOLUME_BYTE];
        let from_array = array_bytes[layer * LAYER_BYTES + ARRAY_BYTE];
        u32::from(from_volume) * 256 + u32::from(from_array)
    });
    check_equal(&seen.download()?, &wanted)?;
    check_equal(&volume.download::<u8>()?, &volume_bytes)?;
    check_equal(&array.download::<u8>()?, &array_bytes)?;
    Ok("a 3D image and an array, written, read by a kernel and downloaded".into())
}

/// Launches a kernel on a view, which is a part of a buffer that shares its memory, and then on a
/// view of that view. Both must change the original buffer.
pub fn views(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request())?;
    // The kernel adds its second buffer to its first, or adds 1000 if there is no second.
    let add = gpu.build(KERNELS)?.kernel("add_if_given")?;

    // A view must start at a multiple of this many bytes. With as many values in each third of the
    // buffer, every third starts at such a place.
    let len = gpu.property(Property::ViewAlignment)? as usize;
    let whole = gpu.upload(&vec![1u32; 3 * len])?;
    let fives = gpu.upload(&vec![5u32; len])?;
    let last_two_thirds = whole.view_of(len..)?;
    let last_third = last_two_thirds.view_of(len..)?;

    add.launch(2 * len, (&last_two_thirds, Nullable::<u32>(None)))?;
    // A view stays valid after the view that it was made from is dropped.
    drop(last_two_thirds);
    add.launch(len, (&last_third, Nullable(Some(&fives))))?;

    let wanted = [vec![1; len], vec![1001; len], vec![1006; len]].concat();
    check_equal(&whole.download()?, &wanted)?;
    Ok(format!("a view of a view, aligned to {len} bytes"))
}

/// Has the CPU and a kernel take turns on one buffer, with no upload or download in the code.
pub fn shared_buffer(tour: &Tour) -> Result<String> {
    let gpu = tour.host.lease(tour.request())?;
    let len = tour.size(1001, 1_000_001);
    // With no second buffer, the kernel adds 1000 to each value.
    let add = gpu.build(KERNELS)?.kernel("add_if_given")?;
    let mut shared = gpu.shared_buffer::<u32>(len)?;
    check_equal(shared.view()?, &vec![0; len])?;

    for round in 0..3 {
        // `fill_with` must wait for this launch, which would otherwise change the new values.
        add.launch(len, (&shared, Nullable::<u32>(None)))?;
        shared.fill_with(|values| values.fill(round))?;
        add.launch(len, (&shared, Nullable::<u32>(None)))?;
        check_equal(shared.view()?, &vec![round + 1000; len])?;
    }

    // A device that cannot use the host's memory works on a second copy of the buffer, its twin.
    let seen = if gpu.device().shares_memory { "with no twin" } else { "with a twin" };
    Ok(seen.into())
}

/// Asks for properties of the device and of a kernel, and checks that they are plausible. One is
/// asked for by OpenCL's own number for it, which works for those that gpuhost has no name for.
pub fn properties(tour: &Tour) -> Result<String> {
    const CL_DEVICE_NAME: u32 = 0x102B;
    let gpu = tour.host.lease(tour.request())?;

    let name = gpu.property_bytes(Property::Native(CL_DEVICE_NAME))?;
    check(String::from_utf8_lossy(&name).contains(&gpu.device().name), "its name is another")?;

    let kernel = gpu.build(KERNELS)?.kernel("add_if_given")?;
    let multiple = kernel.property(Property::WorkGroupMultiple)?;
    let private = kernel.property(Property::PrivateMemory)?;
    let local = gpu.property(Property::LocalMemory)?;
    let width = gpu.property(Property::VectorWidth(Scalar::F32))?;

    check(multiple > 0 && width > 0 && local >= 1024, format!("{multiple}, {width} and {local}"))?;
    Ok(format!("groups of {multiple}, {private} B private, {local} B local, float{width}"))
}
