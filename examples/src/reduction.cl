// One pass of a sum: each work-group, whose size is a power of two, adds up its part of `values`.
__kernel void add_up(__global const long *values, ulong len, __global long *sums, __local long *part) {
    size_t i = get_global_id(0), own = get_local_id(0);
    part[own] = i < len ? values[i] : 0;
    for (size_t step = get_local_size(0) / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < step)
            part[own] += part[own + step];
    }
    if (own == 0)
        sums[get_group_id(0)] = part[0];
}
