#include <gpuhost.h>
#include <stdio.h>

enum { COUNT = 2 };

typedef struct {
    float input[COUNT];
    float result[COUNT];
} job;

static const char *ADD = "kernel void add(global float *x) { x[get_global_id(0)] += 10; }";

static gpuhost_status on_device(const gpuhost_context *gpu, void *user) {
    job *work = user;
    gpuhost_program *program = NULL;
    gpuhost_kernel *add = NULL;
    gpuhost_buffer *buffer = NULL;

    gpuhost_status status = gpuhost_build(gpu, ADD, &program);
    if (status == GPUHOST_OK) {
        status = gpuhost_kernel_new(program, "add", &add);
    }
    if (status == GPUHOST_OK) {
        status = gpuhost_buffer_new(gpu, GPUHOST_F32, work->input, sizeof work->input, &buffer);
    }
    if (status == GPUHOST_OK) {
        gpuhost_grid grid = {.dimensions = 1, .global = {COUNT}};
        gpuhost_argument argument = {.kind = GPUHOST_BUFFER, .data = buffer};
        status = gpuhost_launch(add, &grid, &argument, 1);
    }
    if (status == GPUHOST_OK) {
        status = gpuhost_buffer_read(buffer, 0, work->result, sizeof work->result);
    }

    gpuhost_buffer_free(buffer);
    gpuhost_kernel_free(add);
    gpuhost_program_free(program);
    return status;
}

static gpuhost_status in_software(void *user) {
    job *work = user;
    for (int i = 0; i < COUNT; i++) {
        work->result[i] = work->input[i] + 10;
    }
    return GPUHOST_OK;
}

int main(void) {
    job work = {.input = {1, 2}};
    gpuhost_host *host = NULL;
    gpuhost_outcome *outcome = NULL;

    gpuhost_status status = gpuhost_start("photo-lab", NULL, &host);
    if (status == GPUHOST_OK) {
        status = gpuhost_run(host, NULL, on_device, in_software, &work, &outcome);
    }
    if (status == GPUHOST_OK) {
        printf("%g %g on %s\n", work.result[0], work.result[1], outcome->device);
    } else {
        fprintf(stderr, "%s\n", gpuhost_last_error()->message);
    }

    gpuhost_outcome_free(outcome);
    gpuhost_host_free(host);
    return status == GPUHOST_OK ? 0 : 1;
}
