#include "render.hpp"

// Both versions compute in fixed point, with 24 bits after the point. With no floats to round
// differently, their pictures are exactly the same.
static const char *const KERNEL = R"(
kernel void mandelbrot(global uint *pixels, int width, int height, int top) {
    int x = get_global_id(0), row = get_global_id(1);
    long one = 1 << 24, step = 3 * one / width;
    long cx = (x - width * 7 / 10) * step, cy = (top + row - height / 2) * step, zx = 0, zy = 0;
    uint steps = 0;
    for (; steps < 500 && zx * zx + zy * zy <= 4 * one * one; steps++) {
        long next = (zx * zx - zy * zy) / one + cx;
        zy = 2 * zx * zy / one + cy;
        zx = next;
    }
    uint light = steps == 500 ? 0 : min(steps * 8, 255u);
    pixels[row * width + x] = 0xff000000 | light << 16 | light * 3 / 4 << 8 | (steps == 500 ? 0 : 96);
})";

Pixels band_on_device(gpuhost::Gpu gpu, int top) {
    auto pixels = gpu.buffer<std::uint32_t>(PICTURE_WIDTH * BAND_HEIGHT);
    auto kernel = gpu.build(KERNEL).kernel("mandelbrot");
    kernel.launch({PICTURE_WIDTH, BAND_HEIGHT}, pixels, PICTURE_WIDTH, PICTURE_HEIGHT, top);
    return pixels.download();
}

// These must match the numbers in the kernel.
constexpr std::int64_t ONE = 1 << 24;
constexpr std::uint32_t MAX_STEPS = 500;

// How many steps of z = z * z + c it takes for z to leave the circle of radius 2, up to MAX_STEPS.
static std::uint32_t steps_to_escape(std::int64_t cx, std::int64_t cy) {
    std::int64_t zx = 0;
    std::int64_t zy = 0;
    std::uint32_t steps = 0;
    while (steps < MAX_STEPS && zx * zx + zy * zy <= 4 * ONE * ONE) {
        const std::int64_t next_zx = (zx * zx - zy * zy) / ONE + cx;
        zy = 2 * zx * zy / ONE + cy;
        zx = next_zx;
        steps++;
    }
    return steps;
}

// Points that never escape are black. The others are brighter the longer they take.
static std::uint32_t colour_for(std::uint32_t steps) {
    const std::uint32_t opaque = 0xff000000;
    if (steps == MAX_STEPS) {
        return opaque;
    }

    const std::uint32_t red = std::min(steps * 8, 255u);
    const std::uint32_t green = red * 3 / 4;
    const std::uint32_t blue = 96;
    return opaque | (red << 16) | (green << 8) | blue;
}

static std::uint32_t pixel_at(int x, int y) {
    // The picture is 3 units wide, and the origin is 7/10 of the way across it.
    const std::int64_t pixel_size = 3 * ONE / PICTURE_WIDTH;
    const std::int64_t cx = (x - PICTURE_WIDTH * 7 / 10) * pixel_size;
    const std::int64_t cy = (y - PICTURE_HEIGHT / 2) * pixel_size;
    return colour_for(steps_to_escape(cx, cy));
}

Pixels band_in_software(int top, const gpuhost::Cancel &cancel) {
    Pixels pixels;
    for (int y = top; y < top + BAND_HEIGHT; y++) {
        if (cancel.is_set()) {
            throw gpuhost::Error(GPUHOST_CANCELLED, "the render was cancelled");
        }
        for (int x = 0; x < PICTURE_WIDTH; x++) {
            pixels.push_back(pixel_at(x, y));
        }
    }
    return pixels;
}
