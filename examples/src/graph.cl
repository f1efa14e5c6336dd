uint mix_up(uint value, uint rounds) {
    for (uint i = 0; i < rounds; i++) value = (value ^ (value >> 15)) * 2654435761u + i;
    return value;
}

// `to` is a constant pointer to values that change, which must not pass for an input.
__kernel void mix_into(__global uint *const to, __global const uint *from, uint rounds) {
    size_t i = get_global_id(0);
    to[i] += mix_up(from[i], rounds);
}
