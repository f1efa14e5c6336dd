/* gpuhost: GPU acceleration that is safe to leave switched on. The manual is docs/c.md.
 *
 * Ownership  What a function gives through its last parameter is yours, and goes to the `_free` of
 *            its type, which takes NULL. Handles may be freed in any order. All else is borrowed:
 *            what you pass, until the call returns; what you get, for as long as its owner lives.
 * Errors     A function returns GPUHOST_OK or a status that gpuhost_last_error() explains, and then
 *            gives NULL. NULL where none is allowed, a wrong size and invalid UTF-8 are GPUHOST_INVALID.
 * Structs    One that you fill starts with its size: `gpuhost_request it = {.size = sizeof it};`.
 *            Zero is each field's default. Later releases add fields at the end, of the library's too.
 * Threads    Each function says which may call it. "Any thread" includes several at once, except
 *            while a handle is being freed. A callback must return, and not throw or jump.
 *
 * This file is generated from c-api/src. */

#ifndef GPUHOST_H
#define GPUHOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Interpolate between pixels.
#define GPUHOST_SAMPLE_LINEAR 1

// Coordinates run from 0 to 1.
#define GPUHOST_SAMPLE_NORMALIZED 2

// Outside the image is the border's colour.
#define GPUHOST_SAMPLE_BORDER 4

// Or else the image repeats.
#define GPUHOST_SAMPLE_REPEAT 8

// Or else it is mirrored.
#define GPUHOST_SAMPLE_MIRROR 16

// As a request's wait: give up at once.
#define GPUHOST_NO_WAIT -1

// As a request's wait or timeout: no limit.
#define GPUHOST_FOREVER -2

// Memory on a device. Its sizes and offsets count bytes.
typedef struct gpuhost_buffer gpuhost_buffer;

// Cancels requests from another thread.
typedef struct gpuhost_cancel gpuhost_cancel;

// An open device, which builds programs and holds buffers. Work that it is given after its lease has
// ended still runs, but nobody waits their turn for it.
typedef struct gpuhost_context gpuhost_context;

// A read that goes on while you do something else.
typedef struct gpuhost_download gpuhost_download;

// A subscription to a host's events.
typedef struct gpuhost_events gpuhost_events;

// Loads plugins, knows the devices, and lends them out.
typedef struct gpuhost_host gpuhost_host;

// A two-dimensional image on a device.
typedef struct gpuhost_image gpuhost_image;

// One kernel. It holds no arguments, so threads can share it.
typedef struct gpuhost_kernel gpuhost_kernel;

// The right to use a device.
typedef struct gpuhost_lease gpuhost_lease;

// Compiled kernels.
typedef struct gpuhost_program gpuhost_program;

// How a call ended. Later releases may add values.
typedef int32_t gpuhost_status;

// A step that fixes a problem, to draw as a button.
typedef struct gpuhost_action {
  // `rescan`, `enable_acceleration`, `choose_automatically`, `enable_device`, `enable_driver`,
  // `disable_driver`, `enable_plugin`, `clear_setting`, `show_leases`, `diagnose` or
  // `forget_timings`. Skip any other.
  const char *kind;
  // The device, driver, plugin or `plugin.setting` that it acts on, or empty.
  const char *target;
} gpuhost_action;

// What went wrong, and what to do about it.
typedef struct gpuhost_error {
  // Its sort.
  gpuhost_status status;
  // What happened.
  const char *message;
  // What to do, or NULL. It may name commands of `gpuhost`.
  const char *advice;
  // A compiler's log, or NULL.
  const char *log;
  // The advice without commands, to show beside the actions. It may be empty.
  const char *remedy;
  // Steps that your application can take. Like every list here, it ends with NULL.
  const struct gpuhost_action *const *actions;
} gpuhost_error;

// Something that has happened. A new `gpuhost_state` has the details.
typedef struct gpuhost_event {
  // `plugins_changed`, `driver_checking`, `driver_checked`, `devices_changed`, `settings_changed`,
  // `lease_taken`, `lease_released` or `context_lost`. Later releases may add others.
  const char *kind;
  // The driver's name or the device's id, or NULL.
  const char *subject;
  // Why a context is lost, or NULL.
  const struct gpuhost_error *reason;
} gpuhost_event;

// How a host starts.
typedef struct gpuhost_options {
  // `sizeof` this struct.
  size_t size;
  // One folder for settings, plugins, the cache and leases, in place of the user's.
  const char *home;
  // A folder of your own plugins, or one plugin's file.
  const char *plugin_folder;
  // Look for plugins and drivers only when a call needs them. It suits a short program.
  bool on_demand;
  // Run drivers in this process, so that there are native handles. No fault is contained then,
  // and all work must have finished before the process exits.
  bool in_process;
  // Room for later switches. Leave it zero.
  uint8_t reserved[6];
} gpuhost_options;

// What `gpuhost doctor` would say.
typedef struct gpuhost_diagnosis {
  // The text of each check, with any advice.
  const char *const *checks;
  // What they come to.
  const char *verdict;
  // Whether a device is ready.
  bool is_healthy;
} gpuhost_diagnosis;

// What a device must be, and how long to wait for it. NULL asks for the best that there is.
typedef struct gpuhost_request {
  // `sizeof` this struct.
  size_t size;
  // This device or an error, and never another or a fallback.
  const char *device;
  // The work's name, so that `gpuhost_run` learns where it is fastest, and goes there.
  const char *work;
  // A count that the work's cost grows with, such as pixels.
  uint64_t work_size;
  // Raise it when a change to the work changes its speed.
  uint32_t work_revision;
  // It needs double precision.
  bool needs_fp64;
  // It needs images.
  bool needs_images;
  // None of the user's other applications gets the card meanwhile.
  bool books_whole_card;
  // Interactive requests go first.
  bool is_background;
  // The extensions that it needs, with spaces between them.
  const char *extensions;
  // The memory that the device must have.
  uint64_t min_memory_bytes;
  // Memory to book among all of the user's applications.
  uint64_t booked_bytes;
  // How long to wait for a device. With 0, `gpuhost_run` waits for about 2 s and a lease for ever.
  int64_t wait_ms;
  // After how long without progress the device is taken as hung, if not as the settings say.
  int64_t hang_timeout_ms;
  // A context that holds your data, to be lent again if it is alive.
  const struct gpuhost_context *prefer;
  // What ends the wait.
  const struct gpuhost_cancel *cancel;
  // The same, and ends a kernel that still runs a second later, with its context. A request has
  // at most one of the two.
  const struct gpuhost_cancel *stop;
} gpuhost_request;

// Hears how much of a job is done. It is called on any thread, while the job runs.
typedef void (*gpuhost_progress_fn)(uint64_t done, uint64_t total, void *user);

// One run of a job.
typedef struct gpuhost_job_run {
  // `sizeof` this struct.
  size_t size;
  // Names and values in turn, and then NULL.
  const char *const *arguments;
  // The request that the job starts from.
  const struct gpuhost_request *request;
  // What hears of its progress.
  gpuhost_progress_fn progress;
  // What that is given.
  void *user;
  // It writes no file, and may give a picture.
  bool is_sample;
  // Room for later switches. Leave it zero.
  uint8_t reserved[7];
} gpuhost_job_run;

// Where work ran, and why.
typedef struct gpuhost_outcome {
  // The id of the device that finished it, which may be `software`.
  const char *device;
  // Why that is not where it would have run on a healthy, idle machine, or NULL.
  const struct gpuhost_error *fell_back;
  // Why named work was placed there, or NULL.
  const char *choice;
  // What a job did, or empty.
  const char *summary;
  // How long a job's work took.
  double seconds;
  // A PNG file that a sample run has made, or NULL.
  const uint8_t *picture;
  // Its size.
  size_t picture_size;
} gpuhost_outcome;

// What a program is built from: any of the text and the files, or else SPIR-V.
typedef struct gpuhost_source {
  // `sizeof` this struct.
  size_t size;
  // Source text.
  const char *text;
  // Paths of source files, and then NULL.
  const char *const *files;
  // Names that `#include` finds and their texts in turn, and then NULL.
  const char *const *headers;
  // The compiler's options, `-D` and `-I` among them.
  const char *options;
  // A SPIR-V module.
  const void *spirv;
  // Its size in bytes.
  size_t spirv_size;
} gpuhost_source;

// The work-items of a launch. This struct never grows.
typedef struct gpuhost_grid {
  // 1, 2 or 3. The other fields are zero past that many.
  size_t dimensions;
  // How many there are each way. With a 0, nothing runs.
  size_t global[3];
  // The size of a work-group, or zeroes for the driver's choice.
  size_t local[3];
  // The first item's ids.
  size_t offset[3];
} gpuhost_grid;

// The sort of a kernel's argument.
typedef uint32_t gpuhost_argument_kind;

// One argument of a kernel, such as `{GPUHOST_BUFFER, 0, buffer, 0}`. This struct never grows.
typedef struct gpuhost_argument {
  // Its sort, which says what the other fields mean.
  gpuhost_argument_kind kind;
  // A type, or flags.
  uint32_t detail;
  // A value, or a handle.
  const void *data;
  // A number of bytes.
  size_t size;
} gpuhost_argument;

// Does work on a device. The context belongs to the call.
typedef gpuhost_status (*gpuhost_device_fn)(const struct gpuhost_context *gpu, void *user);

// Does the same work in software.
typedef gpuhost_status (*gpuhost_software_fn)(void *user);

// OpenCL's own handles. They belong to the context, and its queue is in order.
typedef struct gpuhost_native {
  // `sizeof` this struct.
  size_t size;
  // The `cl_context`.
  void *context;
  // The `cl_device_id`.
  void *device;
  // The `cl_command_queue`.
  void *queue;
} gpuhost_native;

// The type of a value, or of a buffer's values, which a launch checks against the kernel's.
typedef uint32_t gpuhost_type;

// The channels of a pixel.
typedef uint32_t gpuhost_channels;

// How a channel is stored.
typedef uint32_t gpuhost_channel_type;

// A rectangle of pixels. This struct never grows.
typedef struct gpuhost_area {
  // Its first column.
  size_t x;
  // Its first row.
  size_t y;
  // Its width.
  size_t width;
  // Its height.
  size_t height;
} gpuhost_area;

// A device. Software is one, and the last.
typedef struct gpuhost_device {
  // Its id, which stays the same from run to run.
  const char *id;
  // Its name for people.
  const char *name;
  // Its maker.
  const char *vendor;
  // Its OpenCL platform.
  const char *platform;
  // The name of its driver, or NULL.
  const char *driver;
  // That driver's version.
  const char *driver_version;
  // `gpu`, `accelerator`, `cpu`, `software` or `unknown`.
  const char *kind;
  // `ready`, `failed`, `denied` or `absent`.
  const char *state;
  // Why it is not ready, or NULL.
  const struct gpuhost_error *reason;
  // The applications and programs that hold a lease on it.
  const char *const *holders;
  // Those that wait for one.
  const char *const *waiters;
  // Its memory.
  uint64_t memory_bytes;
  // The size of its largest buffer.
  uint64_t max_buffer_bytes;
  // The width and height of its largest image, or zeroes if it has none.
  size_t max_image_size[2];
  // How many compute units it has.
  uint32_t compute_units;
  // Their clock.
  uint32_t clock_mhz;
  // Whether it shares the machine's memory.
  bool is_integrated;
  // Whether it has double precision.
  bool has_fp64;
  // Whether the user has it switched on.
  bool is_enabled;
  // Whether the next job would get it on an idle machine.
  bool is_selected;
} gpuhost_device;

// A driver.
typedef struct gpuhost_driver {
  // Its name.
  const char *name;
  // Its library.
  const char *library;
  // `checking`, `ready`, `idle`, `failed` or `denied`.
  const char *state;
  // Why it offers no device, or NULL.
  const struct gpuhost_error *reason;
  // Its latest crash, hang or wrong answer in any application, or NULL.
  const char *last_fault;
  // Whether it may be loaded.
  bool is_enabled;
} gpuhost_driver;

// A plugin's setting, or a job's argument.
typedef struct gpuhost_field {
  // Its name.
  const char *name;
  // `switch`, `integer`, `number` or `text`.
  const char *kind;
  // What it does.
  const char *help;
  // Its default, or NULL.
  const char *default_value;
  // What the user has set, or NULL.
  const char *value;
  // The only values that it takes, unless the list is empty.
  const char *const *choices;
  // Whether it takes the `platform` of a device.
  bool names_platform;
} gpuhost_field;

// Arguments with which a job compares devices.
typedef struct gpuhost_sample {
  // What to call it.
  const char *label;
  // Names and values in turn, as `gpuhost_job_run` takes them.
  const char *const *arguments;
  // Whether it needs double precision.
  bool needs_fp64;
} gpuhost_sample;

// Work that a plugin offers.
typedef struct gpuhost_job {
  // Its name.
  const char *name;
  // What it does.
  const char *about;
  // What it takes.
  const struct gpuhost_field *const *arguments;
  // Its samples.
  const struct gpuhost_sample *const *samples;
} gpuhost_job;

// A plugin that the host has found.
typedef struct gpuhost_plugin {
  // Its id.
  const char *id;
  // Its name for people.
  const char *name;
  // Its version.
  const char *version;
  // What it does.
  const char *description;
  // Its file, or NULL if the library carries it.
  const char *path;
  // `running`, `failed`, `disabled` or `shadowed`.
  const char *state;
  // Why it has failed or is shadowed, or NULL.
  const struct gpuhost_error *reason;
  // Its settings.
  const struct gpuhost_field *const *settings;
  // Its jobs.
  const struct gpuhost_job *const *jobs;
} gpuhost_plugin;

// Something that the user should know of.
typedef struct gpuhost_problem {
  // What has it, such as `driver nvidia`.
  const char *source;
  // What it is, and what to do.
  const struct gpuhost_error *error;
} gpuhost_problem;

// A range of sizes at which one device is fastest at one named work.
typedef struct gpuhost_timing {
  // The work's name.
  const char *work;
  // The device's id.
  const char *device;
  // The first size.
  uint64_t smallest;
  // The last size.
  uint64_t largest;
  // Whether this counts the time that drivers take to start.
  bool is_cold;
} gpuhost_timing;

// A host at one moment.
typedef struct gpuhost_state {
  // Where choices are saved.
  const char *settings_file;
  // The id of the device that the user chose, or NULL for automatic.
  const char *chosen;
  // The id of the one that work would go to now.
  const char *next_device;
  // Why no device can be lent, or NULL.
  const struct gpuhost_error *no_device;
  // Each setting that the environment fixes, followed by its variable.
  const char *const *fixed;
  // The devices, the best first.
  const struct gpuhost_device *const *devices;
  // The drivers.
  const struct gpuhost_driver *const *drivers;
  // The plugins.
  const struct gpuhost_plugin *const *plugins;
  // The problems.
  const struct gpuhost_problem *const *problems;
  // What was learned of named work.
  const struct gpuhost_timing *const *timings;
  // The size of the cache of compiled programs.
  uint64_t kernel_cache_bytes;
  // How many those are.
  uint64_t kernel_cache_entries;
  // The size past which the least recently used go.
  uint64_t kernel_cache_limit_bytes;
  // The master switch.
  bool is_accelerated;
  // Whether drivers are still being verified.
  bool is_detecting;
} gpuhost_state;

// It succeeded.
#define GPUHOST_OK 0

// Any other failure, such as one of your own.
#define GPUHOST_OTHER 1

// A call is wrong.
#define GPUHOST_INVALID 2

// The OpenCL library is not installed.
#define GPUHOST_NO_LIBRARY 3

// No driver is installed.
#define GPUHOST_NO_DRIVER 4

// No device can serve the request.
#define GPUHOST_NO_DEVICE 5

// A driver reported an error.
#define GPUHOST_DRIVER_ERROR 6

// A driver crashed.
#define GPUHOST_CRASHED 7

// A driver stopped answering.
#define GPUHOST_HUNG 8

// A device failed its check.
#define GPUHOST_WRONG_ANSWER 9

// No device was free in time.
#define GPUHOST_BUSY 10

// The settings rule it out.
#define GPUHOST_DENIED 11

// The context is gone, with all that it held.
#define GPUHOST_DEVICE_LOST 12

// A program does not compile; the error has the log.
#define GPUHOST_BUILD_FAILED 13

// There is not enough memory.
#define GPUHOST_OUT_OF_MEMORY 14

// The device lacks a feature.
#define GPUHOST_UNSUPPORTED 15

// The work was cancelled.
#define GPUHOST_CANCELLED 16

// The settings cannot be read or saved.
#define GPUHOST_SETTINGS 17

// A plugin cannot be used.
#define GPUHOST_PLUGIN 18

// A plugin, or gpuhost, has a bug.
#define GPUHOST_PANICKED 19

// A file or folder cannot be used.
#define GPUHOST_IO 20

// `data` points to `size` bytes of a value, and `detail` is its `gpuhost_type`.
#define GPUHOST_VALUE 0

// `data` is a `gpuhost_buffer`.
#define GPUHOST_BUFFER 1

// `data` is a `gpuhost_image`.
#define GPUHOST_IMAGE 2

// `size` bytes of local memory.
#define GPUHOST_LOCAL 3

// `detail` is 0 for nearest pixels clamped to the edge, or has `GPUHOST_SAMPLE_` flags.
#define GPUHOST_SAMPLER 4

// A null pointer in place of a buffer.
#define GPUHOST_NULL 5

// Anything else, such as vectors or structs. Only a value's size is checked.
#define GPUHOST_BYTES 0

// `char`.
#define GPUHOST_I8 1

// `uchar`.
#define GPUHOST_U8 2

// `short`.
#define GPUHOST_I16 3

// `ushort`.
#define GPUHOST_U16 4

// `int`.
#define GPUHOST_I32 5

// `uint`.
#define GPUHOST_U32 6

// `long`.
#define GPUHOST_I64 7

// `ulong`.
#define GPUHOST_U64 8

// `float`.
#define GPUHOST_F32 9

// `double`.
#define GPUHOST_F64 10

// Red, green, blue and alpha.
#define GPUHOST_RGBA 0

// Blue, green, red and alpha.
#define GPUHOST_BGRA 1

// Red and green.
#define GPUHOST_RG 2

// One channel.
#define GPUHOST_R 3

// A byte, read as 0 to 1.
#define GPUHOST_CHANNEL_UNORM8 0

// 16 bits, read as 0 to 1.
#define GPUHOST_CHANNEL_UNORM16 1

// A byte, read as -1 to 1.
#define GPUHOST_CHANNEL_SNORM8 2

// 16 bits, read as -1 to 1.
#define GPUHOST_CHANNEL_SNORM16 3

// `uchar`.
#define GPUHOST_CHANNEL_U8 4

// `ushort`.
#define GPUHOST_CHANNEL_U16 5

// `uint`.
#define GPUHOST_CHANNEL_U32 6

// `char`.
#define GPUHOST_CHANNEL_I8 7

// `short`.
#define GPUHOST_CHANNEL_I16 8

// `int`.
#define GPUHOST_CHANNEL_I32 9

// `half`.
#define GPUHOST_CHANNEL_F16 10

// `float`.
#define GPUHOST_CHANNEL_F32 11

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Sets the master switch. Like each choice, it is saved at once. Any thread.
gpuhost_status gpuhost_set_acceleration(const struct gpuhost_host *host, bool on);

// Chooses where work goes: a device's id, `software`, or NULL for automatic. Any thread.
gpuhost_status gpuhost_choose_device(const struct gpuhost_host *host, const char *id);

// Switches a device on or off. Any thread.
gpuhost_status gpuhost_set_device_enabled(const struct gpuhost_host *host, const char *id, bool on);

// Switches a driver on or off. Any thread.
gpuhost_status gpuhost_set_driver_enabled(const struct gpuhost_host *host, const char *name, bool on);

// Switches a plugin on or off. Any thread.
gpuhost_status gpuhost_set_plugin_enabled(const struct gpuhost_host *host, const char *id, bool on);

// Sets one of a plugin's settings, or with NULL restores its default. Any thread.
gpuhost_status gpuhost_set_plugin_setting(const struct gpuhost_host *host,
                                          const char *id,
                                          const char *name,
                                          const char *value);

// Verifies every driver afresh, and waits for that. Any thread.
gpuhost_status gpuhost_rescan(const struct gpuhost_host *host);

// Empties the cache of compiled programs. Any thread.
gpuhost_status gpuhost_clear_kernel_cache(const struct gpuhost_host *host);

// Forgets where named work has proved fastest. Any thread.
gpuhost_status gpuhost_forget_timings(const struct gpuhost_host *host);

// The error of this thread's last call that failed, or NULL if none has. It lasts until the next one
// fails. Any thread.
const struct gpuhost_error *gpuhost_last_error(void);

// Makes this the thread's last error and returns its status, for a callback to fail with. One that
// names no failure counts as GPUHOST_OTHER. Any thread.
gpuhost_status gpuhost_fail(gpuhost_status status, const char *message);

// Subscribes to what happens from now on. One that falls 1,024 events behind misses some. Any thread.
gpuhost_status gpuhost_subscribe(const struct gpuhost_host *host, struct gpuhost_events **events);

// Sets `event` to the next one, or to NULL if none comes in time. It belongs to `events`, until the
// next call. Once the host and all that it made are freed, this is GPUHOST_CANCELLED. One thread at a time.
gpuhost_status gpuhost_events_next(struct gpuhost_events *events,
                                   uint32_t timeout_ms,
                                   const struct gpuhost_event **event);

// Frees it. Any thread.
void gpuhost_events_free(struct gpuhost_events *it);

// The library's version, such as `1.1.0`. Any thread.
const char *gpuhost_version(void);

// Starts a host with the settings of this application, and returns at once. `options` may be NULL.
// A machine without a driver is no error. Any thread.
gpuhost_status gpuhost_start(const char *application,
                             const struct gpuhost_options *options,
                             struct gpuhost_host **host);

// Frees it. That stops its plugins, and saves what it has learned. Any thread.
void gpuhost_host_free(struct gpuhost_host *it);

// Checks the machine, and gives a report for a request for help. It waits for the drivers. Any thread.
gpuhost_status gpuhost_diagnose(const struct gpuhost_host *host, struct gpuhost_diagnosis **diagnosis);

// Frees it. Any thread.
void gpuhost_diagnosis_free(struct gpuhost_diagnosis *it);

// Writes the program and the library that a host would otherwise unpack on Windows into `folder`.
// Copies beside `gpuhost.dll` are used as they are, so they can be signed. Any thread.
gpuhost_status gpuhost_write_carried_files(const char *folder);

// Runs a plugin's job. `run` and `outcome` may be NULL. Any thread, and the job runs on it.
gpuhost_status gpuhost_run_job(const struct gpuhost_host *host,
                               const char *name,
                               const struct gpuhost_job_run *run,
                               struct gpuhost_outcome **outcome);

// Builds OpenCL C. A program that was built before comes from the cache. Any thread.
gpuhost_status gpuhost_build(const struct gpuhost_context *gpu,
                             const char *source,
                             struct gpuhost_program **program);

// The same, with files, headers and options. Any thread.
gpuhost_status gpuhost_build_from(const struct gpuhost_context *gpu,
                                  const struct gpuhost_source *source,
                                  struct gpuhost_program **program);

// The compiler's warnings, which belong to the program; NULL for NULL. Any thread.
const char *gpuhost_program_log(const struct gpuhost_program *program);

// Frees it. Its kernels keep what they need. Any thread.
void gpuhost_program_free(struct gpuhost_program *it);

// Finds one of a program's kernels. Any thread.
gpuhost_status gpuhost_kernel_new(const struct gpuhost_program *program,
                                  const char *name,
                                  struct gpuhost_kernel **kernel);

// How many items one of its work-groups can be sure to have; 0 for NULL. Any thread.
size_t gpuhost_kernel_work_group_limit(const struct gpuhost_kernel *kernel);

// Frees it. Any thread.
void gpuhost_kernel_free(struct gpuhost_kernel *it);

// Queues a run of a kernel, and returns without waiting. The arguments are checked against its
// parameters. An error of the run itself comes from the next read or `gpuhost_finish`. Any thread.
gpuhost_status gpuhost_launch(const struct gpuhost_kernel *kernel,
                              const struct gpuhost_grid *grid,
                              const struct gpuhost_argument *arguments,
                              size_t count);

// Calls `on_device` on the best device, again on the next if that one fails, and `in_software` if
// none is left. A callback returns the status of its first call that failed. Those that fail the
// device are DEVICE_LOST, HUNG, CRASHED, DRIVER_ERROR, BUSY, BUILD_FAILED, OUT_OF_MEMORY and
// UNSUPPORTED; any other ends the run. `outcome` says why it fell back, and may be NULL.
// Any thread, and the callbacks run on it.
gpuhost_status gpuhost_run(const struct gpuhost_host *host,
                           const struct gpuhost_request *request,
                           gpuhost_device_fn on_device,
                           gpuhost_software_fn in_software,
                           void *user,
                           struct gpuhost_outcome **outcome);

// Frees it. Any thread.
void gpuhost_outcome_free(struct gpuhost_outcome *it);

// Takes a lease on the best free device that can serve the request. Any thread.
gpuhost_status gpuhost_take_lease(const struct gpuhost_host *host,
                                  const struct gpuhost_request *request,
                                  struct gpuhost_lease **lease);

// The lease's context, which belongs to it; NULL for NULL. Any thread.
const struct gpuhost_context *gpuhost_lease_context(const struct gpuhost_lease *lease);

// Frees it. That waits for its queued work. Any thread.
void gpuhost_lease_free(struct gpuhost_lease *it);

// Makes a handle of your own on a context, to `prefer` it in a later request. Any thread.
gpuhost_status gpuhost_context_keep(const struct gpuhost_context *gpu, struct gpuhost_context **kept);

// Frees it. Any thread.
void gpuhost_context_free(struct gpuhost_context *it);

// The id of its device; NULL for NULL. Any thread.
const char *gpuhost_context_device(const struct gpuhost_context *gpu);

// Whether two handles are of one context, so that what was made in one serves the other. Any thread.
bool gpuhost_context_equals(const struct gpuhost_context *a, const struct gpuhost_context *b);

// Waits for all queued work, and returns its first error. Any thread.
gpuhost_status gpuhost_finish(const struct gpuhost_context *gpu);

// Drops the lease's launches that have not started. Any thread.
gpuhost_status gpuhost_cancel_launches(const struct gpuhost_context *gpu);

// Fills in OpenCL's own handles, if the host was started `in_process`. Any thread.
gpuhost_status gpuhost_context_native(const struct gpuhost_context *gpu, struct gpuhost_native *native);

// Makes something to cancel requests with. Any thread.
gpuhost_status gpuhost_cancel_new(struct gpuhost_cancel **cancel);

// Cancels its requests, for good. Any thread.
gpuhost_status gpuhost_cancel_now(const struct gpuhost_cancel *cancel);

// Frees it. Any thread.
void gpuhost_cancel_free(struct gpuhost_cancel *it);

// Makes a buffer of `size` bytes: a copy of `data`, or zeroes for NULL. Any thread.
gpuhost_status gpuhost_buffer_new(const struct gpuhost_context *gpu,
                                  gpuhost_type value_type,
                                  const void *data,
                                  size_t size,
                                  struct gpuhost_buffer **buffer);

// Frees it. Queued work keeps what it needs. Any thread.
void gpuhost_buffer_free(struct gpuhost_buffer *it);

// Copies `data` into it, and returns once `data` is free again. Any thread.
gpuhost_status gpuhost_buffer_write(const struct gpuhost_buffer *buffer,
                                    size_t offset,
                                    const void *data,
                                    size_t size);

// Fills `data` from it, after the commands that write to it. Any thread.
gpuhost_status gpuhost_buffer_read(const struct gpuhost_buffer *buffer,
                                   size_t offset,
                                   void *data,
                                   size_t size);

// Copies part of another buffer into it. Any thread.
gpuhost_status gpuhost_buffer_copy(const struct gpuhost_buffer *buffer,
                                   size_t offset,
                                   const struct gpuhost_buffer *source,
                                   size_t source_offset,
                                   size_t size);

// Starts to read it as it is after the commands queued so far, and returns at once. Any thread.
gpuhost_status gpuhost_buffer_download(const struct gpuhost_buffer *buffer,
                                       size_t offset,
                                       size_t size,
                                       struct gpuhost_download **started);

// Sets `memory` to its `cl_mem`, which belongs to it, if the host was started `in_process`. Any thread.
gpuhost_status gpuhost_buffer_native(const struct gpuhost_buffer *buffer, void **memory);

// Makes an image of zeroes. Any thread.
gpuhost_status gpuhost_image_new(const struct gpuhost_context *gpu,
                                 gpuhost_channels channels,
                                 gpuhost_channel_type channel_type,
                                 size_t width,
                                 size_t height,
                                 struct gpuhost_image **image);

// Frees it. Queued work keeps what it needs. Any thread.
void gpuhost_image_free(struct gpuhost_image *it);

// Copies `data` into an area of it, or for NULL into all of it. Its rows lie `row_pitch` bytes
// apart, or for 0 together. Any thread.
gpuhost_status gpuhost_image_write(const struct gpuhost_image *image,
                                   const struct gpuhost_area *area,
                                   const void *data,
                                   size_t size,
                                   size_t row_pitch);

// Fills `data` from an area of it, in the same way. Any thread.
gpuhost_status gpuhost_image_read(const struct gpuhost_image *image,
                                  const struct gpuhost_area *area,
                                  void *data,
                                  size_t size,
                                  size_t row_pitch);

// Starts to read all of it, and returns at once. Any thread.
gpuhost_status gpuhost_image_download(const struct gpuhost_image *image, struct gpuhost_download **started);

// Sets `memory` to its `cl_mem`, as for a buffer. Any thread.
gpuhost_status gpuhost_image_native(const struct gpuhost_image *image, void **memory);

// Whether `gpuhost_download_wait` would return at once, as it does for NULL. One thread at a time.
bool gpuhost_download_is_done(const struct gpuhost_download *download);

// Waits for it, and copies its bytes to `data`, which has exactly their size. One thread at a time.
gpuhost_status gpuhost_download_wait(struct gpuhost_download *download, void *data, size_t size);

// Frees it. That does not wait. Any thread.
void gpuhost_download_free(struct gpuhost_download *it);

// Takes the host's state. With `waits` every driver has its verdict first, and without it this
// returns at once, as a window's thread needs. Any thread.
gpuhost_status gpuhost_get_state(const struct gpuhost_host *host, bool waits, struct gpuhost_state **state);

// Frees it. Any thread.
void gpuhost_state_free(struct gpuhost_state *it);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPUHOST_H */
