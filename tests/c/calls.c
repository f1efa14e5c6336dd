/* Calls every function of gpuhost.h, rightly and wrongly. It needs a device, and the plugin mandelbrot. */

#include <gpuhost.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#define HOLDS(condition) holds(condition, #condition, __LINE__)
#define OK(call) HOLDS((call) == GPUHOST_OK)
#define FAILS(call, expected, words) HOLDS((call) == expected && strstr(gpuhost_last_error()->message, words))
#define SAME(a, b) HOLDS(strcmp(a, b) == 0)

static void holds(bool condition, const char *text, int line) {
    if (condition) return;
    printf("line %d: %s\n%s\n", line, text, gpuhost_last_error() ? gpuhost_last_error()->message : "");
    exit(1);
}

static const char SOURCE[] =
    "#include <gain.h>\n"
    "kernel void scale(global int *x, int by, local int *unused) { x[get_global_id(0)] *= by * GAIN * EXTRA; }\n"
    "kernel void pick(read_only image2d_t from, sampler_t s, global float *to, float2 at) { *to = read_imagef(from, s, at).x; }";

static void wrong_calls(const gpuhost_host *host) {
    gpuhost_host *other = (gpuhost_host *)host;
    gpuhost_lease *lease;
    gpuhost_request request = {sizeof request - 8};
    struct { gpuhost_request known; uint64_t later; } grown = {{sizeof grown}, 0};
    FAILS(gpuhost_start(NULL, NULL, &other), GPUHOST_INVALID, "`application` is null");
    HOLDS(other == NULL);
    FAILS(gpuhost_start("caf\xe9", NULL, &other), GPUHOST_INVALID, "not UTF-8");
    FAILS(gpuhost_start("a", NULL, NULL), GPUHOST_INVALID, "null");
    FAILS(gpuhost_start("a", &(gpuhost_options){sizeof(gpuhost_options), .reserved = {1}}, &other), GPUHOST_INVALID, "newer");
    FAILS(gpuhost_rescan(NULL), GPUHOST_INVALID, "`host` is null");
    FAILS(gpuhost_run(host, NULL, NULL, NULL, NULL, NULL), GPUHOST_INVALID, "callback");
    FAILS(gpuhost_take_lease(host, &request, &lease), GPUHOST_INVALID, "has the size");
    HOLDS(strstr(gpuhost_last_error()->advice, "sizeof"));
    OK(gpuhost_take_lease(host, &grown.known, &lease));
    gpuhost_lease_free(lease);
    grown.later = 1;
    FAILS(gpuhost_take_lease(host, &grown.known, &lease), GPUHOST_INVALID, "newer");
    request = (gpuhost_request){sizeof request, .extensions = "cl_unheard_of"};
    FAILS(gpuhost_take_lease(host, &request, &lease), GPUHOST_NO_DEVICE, "cl_unheard_of");
    gpuhost_cancel *cancel;
    OK(gpuhost_cancel_new(&cancel));
    OK(gpuhost_cancel_now(cancel));
    request = (gpuhost_request){sizeof request, .cancel = cancel};
    FAILS(gpuhost_take_lease(host, &request, &lease), GPUHOST_CANCELLED, "cancelled");
    request.stop = cancel;
    FAILS(gpuhost_take_lease(host, &request, &lease), GPUHOST_INVALID, "not both");
    gpuhost_cancel_free(cancel), gpuhost_lease_free(NULL), gpuhost_state_free(NULL);
}

/* A child gets an error from what it has inherited, and the parent goes on as before. */
static void forks(const gpuhost_buffer *numbers) {
#ifndef _WIN32
    int32_t value = 0;
    int status = 1;
    pid_t child = fork();
    if (child == 0) {
        FAILS(gpuhost_buffer_write(numbers, 0, &value, 4), GPUHOST_INVALID, "fork");
        _exit(0);
    }
    HOLDS(waitpid(child, &status, 0) == child && status == 0);
    OK(gpuhost_buffer_read(numbers, 0, &value, 4));
    HOLDS(value == 1);
#endif
    (void)numbers;
}

static void compute(const gpuhost_host *host) {
    gpuhost_lease *lease;
    gpuhost_context *kept;
    gpuhost_program *program;
    gpuhost_kernel *scale, *pick;
    gpuhost_buffer *numbers, *picked;
    gpuhost_image *image;
    gpuhost_download *download;
    OK(gpuhost_take_lease(host, NULL, &lease));
    const gpuhost_context *gpu = gpuhost_lease_context(lease);
    FAILS(gpuhost_build(gpu, "kernel void k() { oops; }", &program), GPUHOST_BUILD_FAILED, "compile");
    HOLDS(strstr(gpuhost_last_error()->log, "oops"));
    FAILS(gpuhost_build_from(gpu, &(gpuhost_source){sizeof(gpuhost_source), SOURCE, .spirv = "", .spirv_size = 1}, &program), GPUHOST_INVALID, "SPIR-V");
    const char *headers[] = {"gain.h", "#define GAIN 2", NULL};
    OK(gpuhost_build_from(gpu, &(gpuhost_source){sizeof(gpuhost_source), SOURCE, NULL, headers, "-D EXTRA=5"}, &program));
    HOLDS(gpuhost_program_log(program));
    OK(gpuhost_kernel_new(program, "scale", &scale));
    OK(gpuhost_kernel_new(program, "pick", &pick));
    gpuhost_program_free(program);
    HOLDS(gpuhost_kernel_work_group_limit(scale) > 0);

    int32_t values[4] = {1, 2, 3, 4}, by = 3;
    FAILS(gpuhost_buffer_new(gpu, GPUHOST_I32, values, 7, &numbers), GPUHOST_INVALID, "7");
    FAILS(gpuhost_buffer_new(gpu, 99, values, 16, &numbers), GPUHOST_INVALID, "99");
    OK(gpuhost_buffer_new(gpu, GPUHOST_I32, values, sizeof values, &numbers));
    OK(gpuhost_buffer_write(numbers, 4, &by, 4));
    gpuhost_argument arguments[] = {{GPUHOST_BUFFER, 0, numbers}, {GPUHOST_VALUE, GPUHOST_F32, &by, 4}, {GPUHOST_LOCAL, .size = 4}};
    gpuhost_grid grid = {1, {2}, {1}, {1}};
    FAILS(gpuhost_launch(scale, &grid, arguments, 3), GPUHOST_INVALID, "argument 2");
    FAILS(gpuhost_launch(scale, &grid, NULL, 3), GPUHOST_INVALID, "`arguments` is null");
    arguments[1].detail = GPUHOST_I32;
    OK(gpuhost_launch(scale, &grid, arguments, 3));
    OK(gpuhost_launch(scale, &(gpuhost_grid){2, {4, 0}}, arguments, 3));
    FAILS(gpuhost_launch(scale, &(gpuhost_grid){0, {4}}, arguments, 3), GPUHOST_INVALID, "0 dimensions");
    FAILS(gpuhost_launch(scale, &(gpuhost_grid){1, {4}, {2, 2}}, arguments, 3), GPUHOST_INVALID, "[2, 2, 0]");
    arguments[0].data = NULL;
    FAILS(gpuhost_launch(scale, &grid, arguments, 3), GPUHOST_INVALID, "argument 1");
    FAILS(gpuhost_buffer_download(numbers, 8, 16, &download), GPUHOST_INVALID, "8..24");
    OK(gpuhost_buffer_copy(numbers, 12, numbers, 0, 4));
    FAILS(gpuhost_buffer_read(numbers, 8, values, 16), GPUHOST_INVALID, "16");
    FAILS(gpuhost_buffer_read(numbers, 0, values, SIZE_MAX), GPUHOST_INVALID, "size");
    OK(gpuhost_buffer_download(numbers, 0, 16, &download));
    FAILS(gpuhost_download_wait(download, values, 8), GPUHOST_INVALID, "16 bytes");
    HOLDS(gpuhost_download_is_done(download));
    OK(gpuhost_download_wait(download, values, 16));
    HOLDS(values[0] == 1 && values[1] == 90 && values[2] == 90 && values[3] == 1);
    gpuhost_download_free(download);
    forks(numbers);

    float pixels[2][3] = {{10, 20, -1}, {30, 40, -1}}, at[2] = {1, 0.5f}, result[4];
    OK(gpuhost_image_new(gpu, GPUHOST_R, GPUHOST_CHANNEL_F32, 2, 2, &image));
    OK(gpuhost_image_write(image, NULL, pixels, sizeof pixels, sizeof pixels[0]));
    OK(gpuhost_image_read(image, &(gpuhost_area){1, 0, 1, 2}, result, 8, 0));
    HOLDS(result[0] == 20 && result[1] == 40);
    OK(gpuhost_image_download(image, &download));
    OK(gpuhost_download_wait(download, result, 16));
    HOLDS(result[2] == 30);
    OK(gpuhost_buffer_new(gpu, GPUHOST_BYTES, NULL, 4, &picked));
    gpuhost_argument sampled[] = {{GPUHOST_IMAGE, 0, image}, {GPUHOST_SAMPLER, GPUHOST_SAMPLE_LINEAR}, {GPUHOST_BUFFER, 0, picked}, {GPUHOST_VALUE, GPUHOST_BYTES, at, sizeof at}};
    OK(gpuhost_launch(pick, &(gpuhost_grid){1, {1}}, sampled, 4));
    OK(gpuhost_finish(gpu));
    OK(gpuhost_cancel_launches(gpu));
    sampled[1].detail = GPUHOST_SAMPLE_BORDER | GPUHOST_SAMPLE_REPEAT;
    FAILS(gpuhost_launch(pick, &grid, sampled, 4), GPUHOST_INVALID, "flags");
    void *memory = image;
    FAILS(gpuhost_image_native(image, &memory), GPUHOST_INVALID, "worker");
    HOLDS(!memory);

    OK(gpuhost_context_keep(gpu, &kept));
    gpuhost_lease_free(lease);
    OK(gpuhost_take_lease(host, &(gpuhost_request){sizeof(gpuhost_request), .prefer = kept}, &lease));
    HOLDS(gpuhost_context_equals(kept, gpuhost_lease_context(lease)));
    OK(gpuhost_buffer_read(picked, 0, result, 4));
    HOLDS(result[0] == 15);
    gpuhost_lease_free(lease), gpuhost_context_free(kept), gpuhost_download_free(download), gpuhost_image_free(image);
    gpuhost_buffer_free(numbers), gpuhost_buffer_free(picked), gpuhost_kernel_free(scale), gpuhost_kernel_free(pick);
}

static gpuhost_status fail_with(const gpuhost_context *gpu, void *status) {
    return *(gpuhost_status *)status ? gpuhost_fail(*(gpuhost_status *)status, gpuhost_context_device(gpu)) : GPUHOST_OK;
}

static gpuhost_status fail_twice(const gpuhost_context *gpu, void *unused) {
    gpuhost_program *program;
    gpuhost_status status = gpuhost_build(gpu, "oops", &program);
    return (void)unused, gpuhost_finish(NULL), status;
}

static gpuhost_status succeed(void *unused) { return (void)unused, GPUHOST_OK; }

static void count(uint64_t done, uint64_t total, void *is_whole) { *(bool *)is_whole = done == total; }

static void work(const gpuhost_host *host, const char *id) {
    gpuhost_outcome *ran;
    gpuhost_status status = GPUHOST_UNSUPPORTED;
    OK(gpuhost_run(host, NULL, fail_with, succeed, &status, &ran));
    SAME(ran->device, "software");
    HOLDS(ran->fell_back->status == GPUHOST_UNSUPPORTED && !strcmp(ran->fell_back->message, id));
    gpuhost_outcome_free(ran);
    OK(gpuhost_run(host, NULL, fail_twice, succeed, NULL, &ran));
    HOLDS(strstr(ran->fell_back->log, "oops"));
    gpuhost_outcome_free(ran);
    status = GPUHOST_OTHER;
    FAILS(gpuhost_run(host, NULL, fail_with, succeed, &status, NULL), GPUHOST_OTHER, id);
    status = GPUHOST_OK;
    OK(gpuhost_run(host, &(gpuhost_request){sizeof(gpuhost_request), .work = "blur", .work_size = 9}, fail_with, succeed, &status, &ran));
    HOLDS(strstr(ran->choice, "not been timed") && !ran->fell_back);
    gpuhost_outcome_free(ran);

    bool is_whole = false;
    const char *arguments[] = {"size", "32x32", NULL};
    gpuhost_request request = {sizeof request, "software"};
    gpuhost_job_run run = {sizeof run, arguments, &request, count, &is_whole, true};
    OK(gpuhost_run_job(host, "mandelbrot", &run, &ran));
    HOLDS(is_whole && ran->picture_size > 8 && !memcmp(ran->picture + 1, "PNG", 3));
    SAME(ran->summary, "rendered 32x32");
    gpuhost_outcome_free(ran);
    OK(gpuhost_run_job(host, "mandelbrot", &run, NULL));
    arguments[1] = NULL;
    FAILS(gpuhost_run_job(host, "mandelbrot", &run, &ran), GPUHOST_INVALID, "size has no value");
}

static void choices(const gpuhost_host *host, const gpuhost_device *device) {
    gpuhost_events *events;
    gpuhost_state *state;
    gpuhost_diagnosis *diagnosis;
    const gpuhost_event *event;
    OK(gpuhost_subscribe(host, &events));
    OK(gpuhost_choose_device(host, device->id));
    do OK(gpuhost_events_next(events, 60000, &event));
    while (strcmp(event->kind, "settings_changed"));
    gpuhost_events_free(events);
    OK(gpuhost_set_plugin_setting(host, "opencl_support", "platform", device->platform));
    OK(gpuhost_set_device_enabled(host, device->id, false));
    OK(gpuhost_get_state(host, true, &state));
    SAME(state->chosen, device->id);
    SAME(state->next_device, "software");
    SAME(state->plugins[0]->id, "mandelbrot");
    SAME(state->plugins[0]->jobs[0]->samples[0]->arguments[0], "center");
    SAME(state->plugins[1]->settings[0]->value, device->platform);
    SAME(state->timings[0]->work, "blur");
    HOLDS(!state->devices[0]->is_enabled && state->kernel_cache_bytes > 0);
    HOLDS(strstr(state->problems[0]->error->message, "cannot be used now") && !state->problems[1]);
    gpuhost_state_free(state);

    OK(gpuhost_clear_kernel_cache(host));
    OK(gpuhost_forget_timings(host));
    OK(gpuhost_set_plugin_enabled(host, "mandelbrot", false));
    OK(gpuhost_set_driver_enabled(host, device->driver, false));
    OK(gpuhost_rescan(host));
    OK(gpuhost_get_state(host, true, &state));
    const gpuhost_driver *const *driver = state->drivers;
    while (strcmp((*driver)->name, device->driver)) driver++;
    SAME((*driver)->reason->actions[0]->kind, "enable_driver");
    SAME(state->plugins[0]->state, "disabled");
    HOLDS(!state->timings[0] && !state->kernel_cache_bytes && state->no_device);
    gpuhost_state_free(state);
    OK(gpuhost_set_acceleration(host, false));
    OK(gpuhost_diagnose(host, &diagnosis));
    HOLDS(!diagnosis->is_healthy && diagnosis->checks[0]);
    gpuhost_diagnosis_free(diagnosis);
}

/* Every OpenCL object starts with its driver's table of functions. */
static void native(void) {
    gpuhost_host *host;
    gpuhost_lease *lease;
    gpuhost_buffer *buffer;
    gpuhost_native handles = {sizeof handles};
    void *memory;
    OK(gpuhost_start("native", &(gpuhost_options){sizeof(gpuhost_options), .in_process = true}, &host));
    OK(gpuhost_take_lease(host, NULL, &lease));
    OK(gpuhost_context_native(gpuhost_lease_context(lease), &handles));
    OK(gpuhost_buffer_new(gpuhost_lease_context(lease), GPUHOST_U8, NULL, 8, &buffer));
    OK(gpuhost_buffer_native(buffer, &memory));
    HOLDS(*(void **)memory == *(void **)handles.queue && *(void **)handles.context == *(void **)handles.device);
    gpuhost_buffer_free(buffer), gpuhost_lease_free(lease), gpuhost_host_free(host);
}

static void at_exit(void) {
    if (gpuhost_rescan(NULL) != GPUHOST_INVALID || !gpuhost_last_error() || gpuhost_last_error()->actions[0]) abort();
}

int main(int count, char **words) {
    gpuhost_host *host;
    gpuhost_state *state;
    if (count == 1) return native(), 0;
    HOLDS(!gpuhost_last_error() && gpuhost_version()[0] == '1');
    OK(gpuhost_start("calls", &(gpuhost_options){sizeof(gpuhost_options), .plugin_folder = words[1]}, &host));
    OK(gpuhost_get_state(host, true, &state));
    SAME(state->devices[0]->state, "ready");
    HOLDS(state->devices[0]->is_selected && state->is_accelerated && !state->chosen);
    wrong_calls(host);
    compute(host);
    work(host, state->devices[0]->id);
    choices(host, state->devices[0]);
    FAILS(gpuhost_write_carried_files("no such folder"), GPUHOST_IO, "gpuhost-worker");
    gpuhost_events *events;
    const gpuhost_event *event;
    OK(gpuhost_subscribe(host, &events));
    gpuhost_host_free(host), gpuhost_state_free(state);
    while (gpuhost_events_next(events, 60000, &event) != GPUHOST_CANCELLED) HOLDS(event);
    gpuhost_events_free(events);
    atexit(at_exit);
    return 0;
}
