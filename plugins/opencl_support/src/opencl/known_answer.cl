// Every operation here is exact, so a working device has one possible answer.
#ifdef HAS_FP64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;
#else
typedef float real;
#endif

__kernel void known_answer(__global uint *values, uint salt) {
    uint i = get_global_id(0);
    uint mixed = (values[i] ^ salt) * 2654435761u;
    real half_square = (real)(mixed & 1023u) * (real)(mixed & 1023u) * (real)0.5f;
    values[i] = (mixed >> 7) + (uint)half_square + (uint)((float)i * 0.25f);
}
