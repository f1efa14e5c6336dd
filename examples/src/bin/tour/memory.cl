__kernel void depth(__read_only image3d_t volume, __read_only image2d_array_t layers, __global uint *out) {
    int z = get_global_id(0);
    out[z] = read_imageui(volume, (int4)(1, 1, z, 0)).x * 256 + read_imageui(layers, (int4)(2, 0, z, 0)).y;
}

__kernel void add_if_given(__global uint *out, __global const uint *extra) {
    size_t i = get_global_id(0);
    out[i] += extra ? extra[i] : 1000;
}
