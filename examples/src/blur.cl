// One direction of a separable blur: a weighted sum of the pixels along `step`.
__kernel void blur(__read_only image2d_t from, __write_only image2d_t to, sampler_t edges,
                   __constant float *weights, int radius, int2 step) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    float4 sum = 0.0f;
    for (int i = -radius; i <= radius; i++)
        sum += weights[i + radius] * read_imagef(from, edges, at + i * step);
    write_imagef(to, at, sum);
}
