#if FP64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;
typedef double4 real4;
#else
typedef float real;
typedef float4 real4;
#endif

// A step takes four operations and the test for escape three more, so the test is made once a
// block. A point that has escaped stays so, and its last block is then walked again step by step.
#define BLOCK 64

#define STEP(x, y) { real next_x = (x * x + cx) - y * y; y = (x + x) * y + cy; x = next_x; }
#define INSIDE(x, y) (x * x + y * y <= (real)4)

// `shape` is the picture's width and height, then the band's first row and its number of rows.
// `plane` is the centre, then the distance between pixels.
__kernel void mandelbrot(__global COUNT *counts, uint4 shape, real4 plane, uint limit) {
    uint column = get_global_id(0), row = get_global_id(1);
    if (column >= shape.x || row >= shape.w) return;
    real cx = plane.x + ((real)column - (real)shape.x / 2) * plane.z;
    real cy = plane.y - ((real)(shape.z + row) - (real)shape.y / 2) * plane.z;

    // The main cardioid and the disc to its left never escape.
    real shifted = cx - (real)0.25f, q = shifted * shifted + cy * cy;
    bool never = q * (q + shifted) < cy * cy / 4 || (cx + 1) * (cx + 1) + cy * cy < (real)0.0625f;

    uint steps = never ? limit : 0;
    real x = 0, y = 0;
    while (limit - steps >= BLOCK) {
        real ahead_x = x, ahead_y = y;
#pragma unroll
        for (int i = 0; i < BLOCK; i++) STEP(ahead_x, ahead_y)
        if (!INSIDE(ahead_x, ahead_y)) break;
        x = ahead_x;
        y = ahead_y;
        steps += BLOCK;
    }
    for (; steps < limit && INSIDE(x, y); steps++) STEP(x, y)
    counts[row * shape.x + column] = (COUNT)steps;
}
