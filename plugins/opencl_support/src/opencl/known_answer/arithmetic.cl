// Every operation here is exact, so a working device has one possible answer.
__kernel void known_answer(__global uint *values, uint salt) {
    uint i = get_global_id(0);
    uint mixed = (values[i] ^ salt) * 2654435761u;
    float half_square = (float)(mixed & 1023u) * (float)(mixed & 1023u) * 0.5f;
    values[i] = (mixed >> 7) + (uint)half_square + (uint)((float)i * 0.25f);
}
