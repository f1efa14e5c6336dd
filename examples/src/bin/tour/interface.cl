// The kernels with which the tour tries samplers, timings and cancelling.
__kernel void look(__read_only image2d_t picture, sampler_t sampler, float2 at, __global float *seen) {
    *seen = read_imagef(picture, sampler, at).x;
}

// Takes a time that grows with `rounds`, and counts its runs in state[0].
__kernel void churn(__global uint *state, uint rounds) {
    uint x = state[1];
    for (uint i = 0; i < rounds; i++)
        x = (x ^ (x >> 13)) * 1664525u + i;
    state[0] += 1;
    state[1] = x;
}
