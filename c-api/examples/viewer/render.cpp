#include "render.hpp"

// Both versions count in integers with 24 bits after the point, so their pictures are the same.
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

static std::uint32_t pixel_at(int x, int y) {
    const std::int64_t one = 1 << 24, step = 3 * one / PICTURE_WIDTH;
    const std::int64_t cx = (x - PICTURE_WIDTH * 7 / 10) * step, cy = (y - PICTURE_HEIGHT / 2) * step;
    std::int64_t zx = 0, zy = 0;
    std::uint32_t steps = 0;
    for (; steps < 500 && zx * zx + zy * zy <= 4 * one * one; steps++) {
        const std::int64_t next = (zx * zx - zy * zy) / one + cx;
        zy = 2 * zx * zy / one + cy;
        zx = next;
    }
    if (steps == 500) return 0xff000000;
    const std::uint32_t light = std::min(steps * 8, 255u);
    return 0xff000000 | light << 16 | light * 3 / 4 << 8 | 96;
}

Pixels band_in_software(int top, const gpuhost::Cancel &cancel) {
    Pixels pixels;
    for (int y = top; y < top + BAND_HEIGHT; y++) {
        if (cancel.is_set()) throw gpuhost::Error(GPUHOST_CANCELLED, "the render was cancelled");
        for (int x = 0; x < PICTURE_WIDTH; x++) pixels.push_back(pixel_at(x, y));
    }
    return pixels;
}
