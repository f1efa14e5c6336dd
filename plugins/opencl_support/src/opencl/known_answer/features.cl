// One work-group tries what drivers are known to get wrong. `words` has a row of ROW values for each
// part, which holds that part's input, and is left with its result. All results are exact.
#define ROW 64
#define WORD(row) words[(row) * ROW + item]

#ifdef HAS_FP64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

__kernel void features(__global uint *words, uint turns) {
    uint item = get_local_id(0), last = get_local_size(0) - 1;
    __local uint shared[ROW], local_sum;

    if (item == 0) local_sum = 0;
    shared[item] = WORD(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint opposite = shared[last - item];
    barrier(CLK_LOCAL_MEM_FENCE);
    shared[item] ^= opposite >> 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    WORD(0) = shared[item == last ? 0 : item + 1];

    atomic_add(&local_sum, item + 1);
    atomic_add(&words[ROW], item + 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0) words[ROW + 1] = local_sum;

#ifndef __EMBEDDED_PROFILE__
    ulong wide = (ulong)WORD(2) * 0x9e3779b97f4a7c15ul;
    WORD(2) = (uint)(wide >> 37) ^ (uint)(wide % 1000000007ul);
#endif

#ifdef HAS_FP64
    // The product takes up to 52 bits, which single precision would round.
    double product = (double)(WORD(3) >> 6) * 67108859.0;
    WORD(3) = (uint)(product - floor(product * 0x1p-24) * 0x1p24);
#endif

    // Last, since a driver that cuts it short may skip later loops too.
    if (item == 0) {
        uint state = WORD(4), turn = 0;
        for (; turn < turns; turn++) state = (state ^ state >> 15) * 1664525u + 1u;
        WORD(4) = state;
        words[4 * ROW + 1] = turn;
    }
}
