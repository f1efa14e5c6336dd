#include <gpuhost.h>
#include <stdio.h>

static gpuhost_status on_device(const gpuhost_context *gpu, void *x) {
    gpuhost_program *program = NULL;
    gpuhost_kernel *add = NULL;
    gpuhost_buffer *buffer = NULL;
    gpuhost_status status = gpuhost_build(gpu, "kernel void add(global float *x) { x[get_global_id(0)] += 10; }", &program);
    if (!status) status = gpuhost_kernel_new(program, "add", &add);
    if (!status) status = gpuhost_buffer_new(gpu, GPUHOST_F32, x, 2 * sizeof(float), &buffer);
    if (!status) status = gpuhost_launch(add, &(gpuhost_grid){1, .global = {2}}, &(gpuhost_argument){GPUHOST_BUFFER, .data = buffer}, 1);
    if (!status) status = gpuhost_buffer_read(buffer, 0, (float *)x + 2, 2 * sizeof(float));
    gpuhost_buffer_free(buffer), gpuhost_kernel_free(add), gpuhost_program_free(program);
    return status;
}

static gpuhost_status in_software(void *x) {
    for (int i = 0; i < 2; i++) ((float *)x)[2 + i] = ((float *)x)[i] + 10;
    return GPUHOST_OK;
}

int main(void) {
    float x[4] = {1, 2}; /* The input, then the result. */
    gpuhost_host *host = NULL;
    gpuhost_outcome *ran = NULL;
    gpuhost_status status = gpuhost_start("photo-lab", NULL, &host);
    if (!status) status = gpuhost_run(host, NULL, on_device, in_software, x, &ran);
    status ? puts(gpuhost_last_error()->message) : printf("%g %g on %s\n", x[2], x[3], ran->device);
    gpuhost_outcome_free(ran), gpuhost_host_free(host);
    return status;
}
