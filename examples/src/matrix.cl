// c = a * b, where a has `inner` columns. Each square work-group computes one tile of c, and reads
// each tile of a and b from global memory once.
__kernel void product(__global const float *a, __global const float *b, __global float *c,
                      uint rows, uint inner, uint columns,
                      __local float *a_tile, __local float *b_tile) {
    uint column = get_global_id(0), row = get_global_id(1);
    uint x = get_local_id(0), y = get_local_id(1), tile = get_local_size(0);
    float sum = 0.0f;
    for (uint start = 0; start < inner; start += tile) {
        // Items beyond the matrices stay to the end, since every item must reach each barrier.
        a_tile[y * tile + x] = row < rows && start + x < inner ? a[row * inner + start + x] : 0.0f;
        b_tile[y * tile + x] = start + y < inner && column < columns ? b[(start + y) * columns + column] : 0.0f;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint k = 0; k < tile; k++)
            sum += a_tile[y * tile + k] * b_tile[k * tile + x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < rows && column < columns)
        c[row * columns + column] = sum;
}
