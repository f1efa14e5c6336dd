uint mix_up(uint value, uint rounds) {
    for (uint i = 0; i < rounds; i++) value = (value ^ (value >> 15)) * 2654435761u + i;
    return value + 1;
}

__kernel void add(__global uint *to, __global const uint *from, uint rounds) {
    size_t i = get_global_id(0);
    to[i] += mix_up(from[i], rounds);
}

// The same, though it says that it writes nothing.
__kernel void add_through_const(__global const uint *to, __global const uint *from, uint rounds) {
    size_t i = get_global_id(0);
    ((__global uint *)to)[i] += mix_up(from[i], rounds);
}
