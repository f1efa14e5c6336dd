__kernel void add(__global const uint *from, __global uint *to, uint len) {
    size_t i = get_global_id(0);
    if (i < len) to[i] = from[i] + 7;
}

__kernel void blur(__global const uint *from, __global uint *to, uint len) {
    size_t i = get_global_id(0);
    uint sum = 0;
    for (size_t at = i; at < i + 33 && at < len; at++) sum += from[at] >> 6;
    if (i < len) to[i] = sum;
}

__kernel void hash(__global const uint *from, __global uint *to, uint len) {
    size_t i = get_global_id(0);
    if (i >= len) return;
    uint value = from[i];
    for (uint round = 0; round < 256; round++) value = (value ^ (value >> 15)) * 2654435761u + round;
    to[i] = value;
}

__kernel void square(__global const uint *from, __global uint *to, uint side) {
    size_t i = get_global_id(0), row = i / side, column = i % side;
    if (row >= side) return;
    uint sum = 0;
    for (uint k = 0; k < side; k++) sum += from[row * side + k] * from[k * side + column];
    to[i] = sum;
}
