// A kernel that takes every sort of argument, and reports what it got.
typedef struct { int count; float scale; } Settings;
typedef float real;

__kernel void report(__global float *out, __constant uchar *bytes, __global const int *optional,
                     char small, ulong large, float3 vector, Settings settings, real alias,
                     __local float *scratch, __read_only image2d_t picture, sampler_t sampler,
                     __global const float3 *points) {
    scratch[1] = alias;
    out[0] = bytes[1];
    out[1] = optional ? *optional : -1;
    out[2] = small;
    out[3] = large >> 40;
    out[4] = vector.z;
    out[5] = settings.count * settings.scale;
    out[6] = scratch[1];
    out[7] = read_imagef(picture, sampler, (int2)(5, 5)).y;
    out[8] = points[1].x;
}
