// Copies a row of pixels, and keeps the four channels of each as it has read them.
// `kind` says whether they are read as floats, as signed integers or as unsigned ones.
__kernel void pixels(read_only image2d_t from, write_only image2d_t to, __global uint4 *seen, uint kind) {
    const sampler_t plain = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
    int2 at = (int2)(get_global_id(0), 0);
    if (kind == 0) {
        float4 pixel = read_imagef(from, plain, at);
        write_imagef(to, at, pixel);
        seen[at.x] = as_uint4(pixel);
    } else if (kind == 1) {
        int4 pixel = read_imagei(from, plain, at);
        write_imagei(to, at, pixel);
        seen[at.x] = as_uint4(pixel);
    } else {
        uint4 pixel = read_imageui(from, plain, at);
        write_imageui(to, at, pixel);
        seen[at.x] = pixel;
    }
}
