/* gpuhost: GPU acceleration that is safe to leave switched on. The manual is docs/c.md.
 *
 * Ownership  A function that makes an object returns it through its last parameter. You own that
 *            object, and free it with the `_free` function of its type. Objects may be freed in any
 *            order, and freeing NULL does nothing. Everything else is borrowed. What you pass is used
 *            only until the call returns. What you get stays valid for as long as its owner lives,
 *            unless the function says otherwise.
 * Errors     A function returns GPUHOST_OK, or a status that gpuhost_last_error() explains. After an
 *            error, the object that it would have made is NULL. A NULL where none is allowed, a wrong
 *            size and invalid UTF-8 are GPUHOST_INVALID.
 * Sizes      Sizes and offsets in a buffer count bytes. Those in an image count pixels.
 * Structs    A struct that you fill starts with its size: `gpuhost_request r = {.size = sizeof r};`.
 *            Zero is each field's default. Later releases may add fields at the end, also to the
 *            structs that the library fills.
 * Threads    Each function says which threads may call it. "Any thread" allows several at once, except
 *            while the handle is being freed. A callback must return, and must not throw or jump.
 *
 * This file is generated from c-api/src. */

#ifndef GPUHOST_H
#define GPUHOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A launch flag: round the grid up to whole work-groups, and choose a good work-group size unless
// the grid has one. The kernel must skip the extra items.
#define GPUHOST_LAUNCH_PADDED 1

// A launch flag: have the device time the launch, for `gpuhost_task_seconds`.
#define GPUHOST_LAUNCH_TIMED 2

// Interpolate between pixels.
#define GPUHOST_SAMPLE_LINEAR 1

// Coordinates run from 0 to 1.
#define GPUHOST_SAMPLE_NORMALIZED 2

// Outside the image, read the border colour. Use at most one of BORDER, REPEAT and MIRROR.
#define GPUHOST_SAMPLE_BORDER 4

// Outside the image, repeat the image.
#define GPUHOST_SAMPLE_REPEAT 8

// Outside the image, mirror the image.
#define GPUHOST_SAMPLE_MIRROR 16

// For a request's `wait_ms`: fail at once if no device is free.
#define GPUHOST_NO_WAIT -1

// For a request's `wait_ms` or `hang_timeout_ms`: no limit.
#define GPUHOST_FOREVER -2

// Memory on a device. Its sizes and offsets count bytes.
typedef struct gpuhost_buffer gpuhost_buffer;

// Builds that go on in the background.
typedef struct gpuhost_builds gpuhost_builds;

// Cancels requests from another thread.
typedef struct gpuhost_cancel gpuhost_cancel;

// An open device, which builds programs and holds buffers. Work that is queued after the lease has
// ended still runs, but it no longer takes turns with other users of the device.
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

// A buffer that you fill and read through pinned memory, so that the CPU makes no copy. It is
// worth using for data that moves often.
typedef struct gpuhost_pinned gpuhost_pinned;

// Compiled kernels.
typedef struct gpuhost_program gpuhost_program;

// Runs one job on frame after frame. It holds a lease from its first frame until it is freed.
typedef struct gpuhost_stream gpuhost_stream;

// Work that goes on in the background. Each function that starts a task says how to get its
// result.
typedef struct gpuhost_task gpuhost_task;

// A three-dimensional image, or an array of two-dimensional ones.
typedef struct gpuhost_volume gpuhost_volume;

// How a call ended. Later releases may add values.
typedef int32_t gpuhost_status;

// The type of a value, or of a buffer's values. A launch checks it against the kernel's parameter.
typedef uint32_t gpuhost_type;

// A rectangle. This struct never grows.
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

// What a program is built from: source text, files or both, or else SPIR-V.
typedef struct gpuhost_source {
  // `sizeof` this struct.
  size_t size;
  // Source text, in any encoding.
  const char *text;
  // A NULL-terminated list of the paths of source files.
  const char *const *files;
  // Headers for `#include`, as a NULL-terminated list in which each name is followed by its
  // text.
  const char *const *headers;
  // The compiler's options, `-D` and `-I` among them.
  const char *options;
  // A SPIR-V module.
  const void *spirv;
  // The size of that module in bytes.
  size_t spirv_size;
} gpuhost_source;

// A step that fixes a problem, to draw as a button.
typedef struct gpuhost_action {
  // `rescan`, `enable_acceleration`, `choose_automatically`, `enable_device`, `enable_driver`,
  // `disable_driver`, `enable_plugin`, `clear_setting`, `show_leases`, `diagnose`,
  // `forget_timings` or `disable_device`. Skip any other.
  const char *kind;
  // The device, driver, plugin or `plugin.setting` that the action applies to, or an empty
  // string.
  const char *target;
} gpuhost_action;

// One part of a message or a remedy, to translate. docs/messages.md lists the keys.
typedef struct gpuhost_phrase {
  // A key that never changes, such as `driver.hung`. Show `text` for one that you do not know.
  const char *key;
  // The phrase's values, as a NULL-terminated list in which each name is followed by its value.
  const char *const *values;
  // The phrase in English.
  const char *text;
} gpuhost_phrase;

// What went wrong, and what to do about it.
typedef struct gpuhost_error {
  // The kind of error.
  gpuhost_status status;
  // What happened.
  const char *message;
  // What to do, or NULL. It may mention commands of the `gpuhost` program.
  const char *advice;
  // A compiler's log, or NULL.
  const char *log;
  // The advice without commands, to show beside the actions. It may be empty.
  const char *remedy;
  // Steps that your application can take. Like every list here, it ends with NULL.
  const struct gpuhost_action *const *actions;
  // The parts of the message. Join them with a colon and a space.
  const struct gpuhost_phrase *const *message_phrases;
  // The parts of the remedy. Join them with a space.
  const struct gpuhost_phrase *const *remedy_phrases;
} gpuhost_error;

// How a build on one device went.
typedef struct gpuhost_build_report {
  // The device's id.
  const char *device;
  // Why the device cannot run the program, or NULL.
  const struct gpuhost_error *failure;
  // The compiler's output.
  const char *log;
  // How many devices the program is being built on.
  size_t total;
  // Whether nothing had to be compiled.
  bool was_cached;
} gpuhost_build_report;

// Tells you that a task has finished, or that there is an event. It runs on any thread, so it must
// only post a message to your main loop, and never call gpuhost. It is not called once its handle
// is freed.
typedef void (*gpuhost_wake_fn)(void *user);

// Something that has happened. A new `gpuhost_state` has the details.
typedef struct gpuhost_event {
  // `plugins_changed`, `driver_checking`, `driver_checked`, `devices_changed`,
  // `settings_changed`, `lease_taken`, `lease_released` or `context_lost`. Later releases may
  // add others.
  const char *kind;
  // The driver's name or the device's id, or NULL.
  const char *subject;
  // Why a context is lost, or NULL.
  const struct gpuhost_error *reason;
} gpuhost_event;

// Receives each line that a kernel's `printf` or an open device's driver prints, whole and
// unchanged. It runs on any thread, one call at a time, and must not call gpuhost. It is not
// called once the host is freed.
typedef void (*gpuhost_output_fn)(const char *line, void *user);

// How a host starts.
typedef struct gpuhost_options {
  // `sizeof` this struct.
  size_t size;
  // One folder to use for settings, plugins, the cache and leases, in place of the user's
  // folders.
  const char *home;
  // A folder of your own plugins, or one plugin's file.
  const char *plugin_folder;
  // Look for plugins and drivers only when a call needs them. This suits a short-lived program.
  bool on_demand;
  // Run drivers in this process, which makes native handles available. No fault is contained
  // then, and all work must have finished before the process exits.
  bool in_process;
  // Room for later switches. Leave it zero.
  uint8_t reserved[6];
  // If this is not NULL, the host keeps the user's choices in memory, and touches none of the
  // user's settings files. Pass the `own_settings` that you saved from a `gpuhost_state`, or an
  // empty string.
  const char *own_settings;
  // Receives what kernels and drivers print, or is NULL. The log has only the first 64 KiB of
  // that output.
  gpuhost_output_fn output;
  // Passed to `output`.
  void *user;
} gpuhost_options;

// What `gpuhost doctor` would say.
typedef struct gpuhost_diagnosis {
  // The text of each check, with any advice.
  const char *const *checks;
  // The conclusion from all of the checks.
  const char *verdict;
  // Whether a device is ready.
  bool is_healthy;
} gpuhost_diagnosis;

// The channels of a pixel.
typedef uint32_t gpuhost_channels;

// How a channel is stored.
typedef uint32_t gpuhost_channel_type;

// A part of a volume. This struct never grows.
typedef struct gpuhost_box {
  // Its first column, row and slice.
  size_t origin[3];
  // Its number of columns, rows and slices.
  size_t size[3];
} gpuhost_box;

// What a device must offer, and how long to wait for it. A NULL request asks for the best device.
typedef struct gpuhost_request {
  // `sizeof` this struct.
  size_t size;
  // The id of the only device to use. If it cannot serve, the call fails, and never uses another
  // device or a fallback.
  const char *device;
  // The work's name. `gpuhost_run` learns where named work is fastest, and runs it there.
  const char *work;
  // A count that the work's cost grows with, such as pixels.
  uint64_t work_size;
  // Raise it when a change to the work changes its speed.
  uint32_t work_revision;
  // The device must have double precision.
  bool needs_fp64;
  // The device must support images.
  bool needs_images;
  // Book the whole card, so that none of the user's other applications gets it meanwhile.
  bool books_whole_card;
  // Let interactive requests go ahead of this one.
  bool is_background;
  // The extensions that the device must have, with spaces between them.
  const char *extensions;
  // The memory that the device must have.
  uint64_t min_memory_bytes;
  // How much of the device's memory to book. Bookings count across all of the user's
  // applications.
  uint64_t booked_bytes;
  // How long to wait for a device. With 0, `gpuhost_run` waits for about 2 s, and a request for
  // a lease waits for ever.
  int64_t wait_ms;
  // How long the device may make no progress before it counts as hung. With 0, the settings
  // decide.
  int64_t hang_timeout_ms;
  // A context that holds your data, to be lent again if it is alive.
  const struct gpuhost_context *prefer;
  // Cancelling this ends the wait for a device.
  const struct gpuhost_cancel *cancel;
  // Like `cancel`, but it also ends a kernel that still runs a second later, together with its
  // context. Set at most one of `cancel` and `stop`.
  const struct gpuhost_cancel *stop;
  // Room for later switches. Leave it zero.
  uint8_t reserved[7];
  // Take a separate permit, even if this thread already holds a suitable lease.
  bool is_separate;
  // The user's choice, if you store it yourself: a device's id, or `software`. If that device
  // cannot serve, another does, and the outcome says why. A choice in gpuhost's settings takes
  // precedence.
  const char *preferred_device;
  // A NULL-terminated list of the ids of devices not to use.
  const char *const *except;
  // The kind of hardware that the work needs: `gpu`, `accelerator` or `cpu`.
  const char *kind;
  // The source language that the device must take, such as `spir-v`.
  const char *language;
  // The size of the largest buffer that the work needs.
  uint64_t largest_buffer_bytes;
  // The work's name for people, such as `Gaussian blur`.
  const char *work_title;
  // The unit in which the work's sizes are shown to people, such as `megapixels`.
  const char *work_unit;
  // The `work_size` of one such unit.
  uint64_t work_unit_size;
} gpuhost_request;

// Receives a job's progress. It is called on any thread, while the job runs.
typedef void (*gpuhost_progress_fn)(uint64_t done, uint64_t total, void *user);

// One run of a job.
typedef struct gpuhost_job_run {
  // `sizeof` this struct.
  size_t size;
  // The job's arguments, as a NULL-terminated list in which each name is followed by its value.
  const char *const *arguments;
  // The request that the job starts from.
  const struct gpuhost_request *request;
  // Receives the job's progress, or is NULL.
  gpuhost_progress_fn progress;
  // Passed to `progress`.
  void *user;
  // Run the job as a sample: it writes no file, and its outcome may have a picture.
  bool is_sample;
  // Room for later switches. Leave it zero.
  uint8_t reserved[7];
} gpuhost_job_run;

// A device on which the work was tried and failed.
typedef struct gpuhost_attempt {
  // Its id.
  const char *device;
  // What went wrong there.
  const struct gpuhost_error *error;
} gpuhost_attempt;

// Where work ran, and why.
typedef struct gpuhost_outcome {
  // The id of the device that finished the work, which may be `software`. This text is never
  // freed.
  const char *device;
  // Why the work did not run where it would have on a healthy, idle machine, or NULL.
  const struct gpuhost_error *fell_back;
  // Why named work was placed there, or NULL.
  const char *choice;
  // What a job did, or empty.
  const char *summary;
  // How long the work took, without the wait for its first device.
  double seconds;
  // A PNG file that a sample run has made, or NULL.
  const uint8_t *picture;
  // The size of `picture` in bytes.
  size_t picture_size;
  // Each device that was tried before, in order, with its error.
  const struct gpuhost_attempt *const *passed_over;
  // Whether the result is the one that software has made.
  bool is_software;
  // Whether the result has passed the work's `passes` test.
  bool was_tested;
  // Whether the result was compared with software's, and matched.
  bool was_compared;
} gpuhost_outcome;

// The work-items of a launch. This struct never grows.
typedef struct gpuhost_grid {
  // 1, 2 or 3. In the arrays below, the entries for unused dimensions must be zero.
  size_t dimensions;
  // The number of work-items in each dimension. If one of these is 0, nothing runs.
  size_t global[3];
  // The size of a work-group, or zeroes for the driver's choice.
  size_t local[3];
  // The ids of the first work-item.
  size_t offset[3];
} gpuhost_grid;

// The kind of a kernel's argument.
typedef uint32_t gpuhost_argument_kind;

// One argument of a kernel, such as `{GPUHOST_BUFFER, 0, buffer, 0}`. This struct never grows.
typedef struct gpuhost_argument {
  // The kind of argument, which decides what the other fields mean.
  gpuhost_argument_kind kind;
  // A type, or flags.
  uint32_t detail;
  // A value, or a handle.
  const void *data;
  // A number of bytes.
  size_t size;
} gpuhost_argument;

// Leases that were taken together.
typedef struct gpuhost_leases {
  // A NULL-terminated list of the leases. They belong to this struct, so do not free them
  // singly.
  const struct gpuhost_lease *const *list;
} gpuhost_leases;

// OpenCL's own handles, which belong to the context. The queue is in order, and has profiling
// enabled.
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

// How much a line of the log matters.
typedef uint32_t gpuhost_log_level;

// Receives a line of the log. `target` names the part of gpuhost that wrote it, such as
// `gpuhost::driver`. It runs on any thread, one call at a time, and must not call gpuhost.
typedef void (*gpuhost_log_fn)(gpuhost_log_level level, const char *target, const char *line, void *user);

// Writes `size` bytes at `data`, and returns a status as other callbacks do.
typedef gpuhost_status (*gpuhost_fill_fn)(void *data, size_t size, void *user);

// One of these constants, or OpenCL's own `CL_DEVICE_` or `CL_KERNEL_` code.
typedef uint32_t gpuhost_property;

// Does work on a device. The context is only valid during the call.
typedef gpuhost_status (*gpuhost_device_fn)(const struct gpuhost_context *gpu, void *user);

// Does the same work in software.
typedef gpuhost_status (*gpuhost_software_fn)(void *user);

// Checks the results that the other callbacks have stored in `user`. Returns true if they are
// good.
typedef bool (*gpuhost_check_fn)(void *user);

// Frees `user`.
typedef void (*gpuhost_release_fn)(void *user);

// The callbacks of one job. With `matches` or `passes` the job is checked, and its request must
// name the work. Both versions may then run, so each must store its result in a place of its own.
// The outcome says which result to use.
typedef struct gpuhost_work {
  // `sizeof` this struct.
  size_t size;
  // The version for a device. It may be called several times.
  gpuhost_device_fn on_device;
  // The version in software. It is called at most once.
  gpuhost_software_fn in_software;
  // Returns whether the device's result is close enough to software's. It is called for some
  // jobs.
  gpuhost_check_fn matches;
  // Returns whether the device's result passes a cheap test. It is called for every job.
  gpuhost_check_fn passes;
  // Called once, after all other callbacks, on any thread. It is called even if the call fails,
  // unless this struct's size is wrong.
  gpuhost_release_fn release;
  // Passed to each callback.
  void *user;
} gpuhost_work;

// A device. Software counts as a device, and is listed last.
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
  // The version of its driver.
  const char *driver_version;
  // `gpu`, `accelerator`, `cpu`, `software` or `unknown`.
  const char *kind;
  // `ready`, `failed`, `denied` or `absent`.
  const char *state;
  // Why it is not ready, or NULL.
  const struct gpuhost_error *reason;
  // The applications and programs that hold a lease on it.
  const char *const *holders;
  // The applications and programs that are waiting for a lease on it.
  const char *const *waiters;
  // The size of its memory.
  uint64_t memory_bytes;
  // The size of its largest buffer.
  uint64_t max_buffer_bytes;
  // The width and height of its largest image, or zeroes if it has none.
  size_t max_image_size[2];
  // How many compute units it has.
  uint32_t compute_units;
  // The clock rate of its compute units.
  uint32_t clock_mhz;
  // Whether it shares the machine's memory.
  bool is_integrated;
  // Whether it has double precision.
  bool has_fp64;
  // Whether the user has it switched on.
  bool is_enabled;
  // Whether the next job would get it on an idle machine.
  bool is_selected;
  // Its extensions.
  const char *const *extensions;
  // The local memory of a work-group.
  uint64_t local_memory_bytes;
  // The most items in a work-group.
  size_t max_work_group_size;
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
  // The only values that it accepts. An empty list means that there is no such limit.
  const char *const *choices;
  // Whether its value is the name of an OpenCL platform, as in a device's `platform`.
  bool names_platform;
} gpuhost_field;

// A set of arguments with which a job can be run to compare devices.
typedef struct gpuhost_sample {
  // Its name for people.
  const char *label;
  // A list in which each name is followed by its value, as `gpuhost_job_run` takes it.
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
  // The arguments that it takes.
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
  // Its file, or NULL if it is built into the library.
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
  // Where the problem is, such as `driver nvidia`.
  const char *source;
  // What the problem is, and what to do about it.
  const struct gpuhost_error *error;
} gpuhost_problem;

// A range of sizes at which one device is fastest at one named work.
typedef struct gpuhost_timing {
  // The work's name.
  const char *work;
  // The device's id.
  const char *device;
  // The smallest size in the range.
  uint64_t smallest;
  // The largest size in the range.
  uint64_t largest;
  // Whether the comparison includes the time that drivers take to start.
  bool is_cold;
} gpuhost_timing;

// Where the next job of one named work will go, if it is like the last.
typedef struct gpuhost_outlook {
  // The work's name.
  const char *work;
  // The work's title, or its name if it has no title.
  const char *title;
  // The id of the device, or `software`.
  const char *device;
  // A sentence for the user that says where the job will go, and why.
  const char *sentence;
} gpuhost_outlook;

// A snapshot of a host at one moment.
typedef struct gpuhost_state {
  // The file in which choices are saved. It is empty if you keep the choices yourself.
  const char *settings_file;
  // The id of the device that the user chose, or NULL for automatic.
  const char *chosen;
  // The id of the device that work would go to now.
  const char *next_device;
  // Why no device can be lent, or NULL.
  const struct gpuhost_error *no_device;
  // The settings that the environment fixes. Each is followed by the name of its variable.
  const char *const *fixed;
  // The devices, the best first.
  const struct gpuhost_device *const *devices;
  // The drivers.
  const struct gpuhost_driver *const *drivers;
  // The plugins.
  const struct gpuhost_plugin *const *plugins;
  // The problems.
  const struct gpuhost_problem *const *problems;
  // What the host has learned about where named work is fastest.
  const struct gpuhost_timing *const *timings;
  // The size of the cache of compiled programs.
  uint64_t kernel_cache_bytes;
  // The number of programs in that cache.
  uint64_t kernel_cache_entries;
  // The size above which the cache deletes its least recently used programs.
  uint64_t kernel_cache_limit_bytes;
  // Whether the master switch for acceleration is on.
  bool is_accelerated;
  // Whether drivers are still being verified.
  bool is_detecting;
  // The user's choices as a text for you to save, or NULL unless the host was started with
  // `own_settings`.
  const char *own_settings;
  // Where each named work goes, which need not be `next_device`.
  const struct gpuhost_outlook *const *outlooks;
  // Whether named work is timed, and goes where it has proved fastest.
  bool is_learning;
} gpuhost_state;

// Queues one frame's launches. The output starts as zeroes. The three handles are only valid
// during the call.
typedef gpuhost_status (*gpuhost_frame_device_fn)(const struct gpuhost_context *gpu,
                                                  const struct gpuhost_buffer *input,
                                                  const struct gpuhost_buffer *output,
                                                  void *user);

// Computes one frame in software.
typedef gpuhost_status (*gpuhost_frame_software_fn)(const void *input,
                                                    size_t input_size,
                                                    void *output,
                                                    size_t output_size,
                                                    void *user);

// Checks a frame, given two blocks of bytes. Returns true if the frame is good.
typedef bool (*gpuhost_frame_check_fn)(const void *first,
                                       size_t first_size,
                                       const void *second,
                                       size_t second_size,
                                       void *user);

// What a stream does with each frame. Its callbacks run inside the stream's functions.
typedef struct gpuhost_stream_work {
  // `sizeof` this struct.
  size_t size;
  // The type of an input's values.
  gpuhost_type input_type;
  // The type of an output's values.
  gpuhost_type output_type;
  // The version for a device. After a fault, it is called again for the frames that have not
  // been popped yet.
  gpuhost_frame_device_fn on_device;
  // The version in software.
  gpuhost_frame_software_fn in_software;
  // Returns whether the device's output (`first`) is close enough to software's (`second`). To
  // use it, the request must name the work.
  gpuhost_frame_check_fn matches;
  // Returns whether a frame's input (`first`) and output (`second`) pass a cheap test. To use
  // it, the request must name the work.
  gpuhost_frame_check_fn passes;
  // Passed to each callback. It must outlive the stream.
  void *user;
  // How many frames may be under way at once. 0 means 4.
  size_t depth;
} gpuhost_stream_work;

// The call succeeded.
#define GPUHOST_OK 0

// Any other failure, such as one of your own.
#define GPUHOST_OTHER 1

// The call is wrong: an argument is invalid, for example.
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

// The settings forbid the request.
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

// A sampler. `detail` holds `GPUHOST_SAMPLE_` flags. With 0, it takes the nearest pixel and clamps
// to the edge.
#define GPUHOST_SAMPLER 4

// A null pointer in place of a buffer.
#define GPUHOST_NULL 5

// `data` is a `gpuhost_volume`.
#define GPUHOST_VOLUME 6

// Something has failed.
#define GPUHOST_LOG_ERROR 1

// Something may need attention.
#define GPUHOST_LOG_WARNING 2

// Devices, fallbacks, and what drivers and kernels print.
#define GPUHOST_LOG_INFO 3

// Details for finding a bug.
#define GPUHOST_LOG_DEBUG 4

// The most items in a work-group, of a device or of a kernel.
#define GPUHOST_WORK_GROUP_LIMIT 1

// Of a kernel: its work-group size should be a multiple of this for the best speed.
#define GPUHOST_WORK_GROUP_MULTIPLE 2

// The bytes of local memory that a device has, or that a kernel uses.
#define GPUHOST_LOCAL_MEMORY 3

// Of a kernel: the bytes of private memory that each item uses.
#define GPUHOST_PRIVATE_MEMORY 4

// Of a device: the bytes that the start of a view must be a multiple of.
#define GPUHOST_VIEW_ALIGNMENT 5

// Of a device: how many more bytes this context may allocate.
#define GPUHOST_AVAILABLE_MEMORY 6

// Any type that has no constant here, such as a vector or a struct. Only a value's size is
// checked.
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

// Add this to a number's type to describe a vector, an array or a complex number made of such
// numbers. It is checked like GPUHOST_BYTES, but is also refused if the kernel would read floats
// as another type, or another type as floats.
#define GPUHOST_MADE_OF 256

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

// Makes a buffer of `size` bytes that holds a copy of `data`, or zeroes if `data` is NULL.
// Any thread.
gpuhost_status gpuhost_buffer_new(const struct gpuhost_context *gpu,
                                  gpuhost_type value_type,
                                  const void *data,
                                  size_t size,
                                  struct gpuhost_buffer **buffer);

// Makes another handle on the same memory, whose values have another type. Any thread.
gpuhost_status gpuhost_buffer_cast(const struct gpuhost_buffer *buffer,
                                   gpuhost_type value_type,
                                   struct gpuhost_buffer **cast);

// Makes a handle on a part of the buffer. `offset` must be a multiple of the device's
// GPUHOST_VIEW_ALIGNMENT property. Any thread.
gpuhost_status gpuhost_buffer_view(const struct gpuhost_buffer *buffer,
                                   size_t offset,
                                   size_t size,
                                   struct gpuhost_buffer **view);

// Returns the buffer's size in bytes, or 0 if `buffer` is NULL. Any thread.
size_t gpuhost_buffer_size(const struct gpuhost_buffer *buffer);

// Frees a buffer. Queued work keeps the memory that it needs. Any thread.
void gpuhost_buffer_free(struct gpuhost_buffer *it);

// Copies `data` into the buffer at `offset`. You may reuse `data` as soon as this returns.
// Any thread.
gpuhost_status gpuhost_buffer_write(const struct gpuhost_buffer *buffer,
                                    size_t offset,
                                    const void *data,
                                    size_t size);

// Waits for the commands that write to the buffer, and copies `size` bytes at `offset` to `data`.
// Any thread.
gpuhost_status gpuhost_buffer_read(const struct gpuhost_buffer *buffer,
                                   size_t offset,
                                   void *data,
                                   size_t size);

// Copies `size` bytes from `source` at `source_offset` to `buffer` at `offset`. Any thread.
gpuhost_status gpuhost_buffer_copy(const struct gpuhost_buffer *buffer,
                                   size_t offset,
                                   const struct gpuhost_buffer *source,
                                   size_t source_offset,
                                   size_t size);

// Fills `size` bytes at `offset` with copies of `value`. `size` must be a multiple of
// `value_size`. Any thread.
gpuhost_status gpuhost_buffer_fill(const struct gpuhost_buffer *buffer,
                                   size_t offset,
                                   size_t size,
                                   const void *value,
                                   size_t value_size);

// Treats the buffer as rows of `row_size` bytes, and copies `data` into a rectangle of them. The
// area's `x` and `width` count bytes, and the rows of `data` have no padding. Any thread.
gpuhost_status gpuhost_buffer_write_area(const struct gpuhost_buffer *buffer,
                                         const struct gpuhost_area *area,
                                         size_t row_size,
                                         const void *data,
                                         size_t size);

// Copies a rectangle of the buffer to `data`, which must have exactly the rectangle's size. `area`
// and `row_size` are as in `gpuhost_buffer_write_area`. Any thread.
gpuhost_status gpuhost_buffer_read_area(const struct gpuhost_buffer *buffer,
                                        const struct gpuhost_area *area,
                                        size_t row_size,
                                        void *data,
                                        size_t size);

// Copies a rectangle of `source` into `buffer`, starting at byte `x` of row `y`. The area and the
// row sizes are as in `gpuhost_buffer_write_area`. Any thread.
gpuhost_status gpuhost_buffer_copy_area(const struct gpuhost_buffer *buffer,
                                        size_t x,
                                        size_t y,
                                        size_t row_size,
                                        const struct gpuhost_buffer *source,
                                        const struct gpuhost_area *area,
                                        size_t source_row_size);

// Starts to read a part of the buffer, and returns at once. The download sees the results of the
// commands queued so far. Any thread.
gpuhost_status gpuhost_buffer_download(const struct gpuhost_buffer *buffer,
                                       size_t offset,
                                       size_t size,
                                       struct gpuhost_download **started);

// Sets `memory` to the buffer's `cl_mem`, which the buffer still owns. The host must have been
// started with `in_process`. Any thread.
gpuhost_status gpuhost_buffer_native(const struct gpuhost_buffer *buffer, void **memory);

// Starts to build a program on every enabled device, so that later builds come from the cache.
// This takes no lease. Any thread.
gpuhost_status gpuhost_build_everywhere(const struct gpuhost_host *host,
                                        const struct gpuhost_source *source,
                                        struct gpuhost_builds **builds);

// Sets `report` to how the build went on one more device. The report stays valid until the next
// call. `report` is set to NULL if all reports have been taken, or if `waits` is false and none is
// ready yet. One thread at a time.
gpuhost_status gpuhost_builds_next(struct gpuhost_builds *builds,
                                   bool waits,
                                   const struct gpuhost_build_report **report);

// Returns whether every report has been taken. That is true if `builds` is NULL.
// One thread at a time.
bool gpuhost_builds_are_finished(const struct gpuhost_builds *builds);

// Frees the handle. The builds still finish in the background. Any thread.
void gpuhost_builds_free(struct gpuhost_builds *it);

// Turns the master switch for acceleration on or off. Like every choice, this is saved at once.
// Any thread.
gpuhost_status gpuhost_set_acceleration(const struct gpuhost_host *host, bool on);

// Switches learning on or off. While it is on, work whose request has a name is timed, and goes
// where it has proved fastest. Any thread.
gpuhost_status gpuhost_set_learning(const struct gpuhost_host *host, bool on);

// Chooses where work goes. `id` is a device's id, `software`, or NULL for automatic. Any thread.
gpuhost_status gpuhost_choose_device(const struct gpuhost_host *host, const char *id);

// Switches a device on or off. Any thread.
gpuhost_status gpuhost_set_device_enabled(const struct gpuhost_host *host, const char *id, bool on);

// Switches a driver on or off. Any thread.
gpuhost_status gpuhost_set_driver_enabled(const struct gpuhost_host *host, const char *name, bool on);

// Switches a plugin on or off. Any thread.
gpuhost_status gpuhost_set_plugin_enabled(const struct gpuhost_host *host, const char *id, bool on);

// Sets one of a plugin's settings. A NULL `value` restores the default. Any thread.
gpuhost_status gpuhost_set_plugin_setting(const struct gpuhost_host *host,
                                          const char *id,
                                          const char *name,
                                          const char *value);

// Checks every driver again, and waits for the results. Any thread.
gpuhost_status gpuhost_rescan(const struct gpuhost_host *host);

// Like `gpuhost_rescan`, but returns at once. Events report the progress. Any thread.
gpuhost_status gpuhost_start_rescan(const struct gpuhost_host *host);

// Empties the cache of compiled programs. Any thread.
gpuhost_status gpuhost_clear_kernel_cache(const struct gpuhost_host *host);

// Forgets where named work has proved fastest. Any thread.
gpuhost_status gpuhost_forget_timings(const struct gpuhost_host *host);

// Returns whether `gpuhost_download_wait` would return at once. That is true if `download` is
// NULL. One thread at a time.
bool gpuhost_download_is_done(const struct gpuhost_download *download);

// Calls `wake` when the download is done, or at once if it is done already. One thread at a time.
gpuhost_status gpuhost_download_when_done(struct gpuhost_download *download,
                                          gpuhost_wake_fn wake,
                                          void *user);

// Waits for the download, and copies its bytes to `data`, which must have exactly their size.
// One thread at a time.
gpuhost_status gpuhost_download_wait(struct gpuhost_download *download, void *data, size_t size);

// Frees a download, without waiting for it. Any thread.
void gpuhost_download_free(struct gpuhost_download *it);

// Returns the error of this thread's last failed call, or NULL if none has failed. The error stays
// valid until another call fails on this thread. Any thread.
const struct gpuhost_error *gpuhost_last_error(void);

// Sets this thread's last error and returns its status, so that a callback can fail with a message
// of its own. A `status` that names no failure counts as GPUHOST_OTHER. Any thread.
gpuhost_status gpuhost_fail(gpuhost_status status, const char *message);

// Subscribes to the host's events from now on. A subscriber that falls 1,024 events behind misses
// some. Any thread.
gpuhost_status gpuhost_subscribe(const struct gpuhost_host *host, struct gpuhost_events **events);

// Like `gpuhost_subscribe`, but also calls `wake` after each event, so that your main loop need
// not poll. Any thread.
gpuhost_status gpuhost_subscribe_waking(const struct gpuhost_host *host,
                                        gpuhost_wake_fn wake,
                                        void *user,
                                        struct gpuhost_events **events);

// Sets `event` to the next event, or to NULL if none comes in time. The event belongs to `events`,
// and stays valid until the next call. Returns GPUHOST_CANCELLED once the host and everything made
// from it are freed. One thread at a time.
gpuhost_status gpuhost_events_next(struct gpuhost_events *events,
                                   uint32_t timeout_ms,
                                   const struct gpuhost_event **event);

// Ends a subscription, and frees it. Any thread.
void gpuhost_events_free(struct gpuhost_events *it);

// Returns the library's version, such as `1.1.0`. Any thread.
const char *gpuhost_version(void);

// Starts a host with the settings of this application, and returns at once. `options` may be NULL.
// A machine without a driver is no error. Any thread.
gpuhost_status gpuhost_start(const char *application,
                             const struct gpuhost_options *options,
                             struct gpuhost_host **host);

// Frees a host. This stops its plugins, and saves what it has learned. Any thread.
void gpuhost_host_free(struct gpuhost_host *it);

// Checks the machine, and makes a report that the user can attach to a request for help. It waits
// for the drivers. Any thread.
gpuhost_status gpuhost_diagnose(const struct gpuhost_host *host, struct gpuhost_diagnosis **diagnosis);

// Frees a diagnosis. Any thread.
void gpuhost_diagnosis_free(struct gpuhost_diagnosis *it);

// Writes the worker program and the plugin that are embedded in this library to `folder`. On
// Windows a host has to unpack them, unless it finds copies beside `gpuhost.dll`. It uses such
// copies as they are, so you can sign them and ship them. Any thread.
gpuhost_status gpuhost_write_carried_files(const char *folder);

// Sets `has` to whether the context supports images of this format. Any thread.
gpuhost_status gpuhost_context_has_format(const struct gpuhost_context *gpu,
                                          gpuhost_channels channels,
                                          gpuhost_channel_type channel_type,
                                          bool *has);

// Makes an image of zeroes. Any thread.
gpuhost_status gpuhost_image_new(const struct gpuhost_context *gpu,
                                 gpuhost_channels channels,
                                 gpuhost_channel_type channel_type,
                                 size_t width,
                                 size_t height,
                                 struct gpuhost_image **image);

// Frees an image. Queued work keeps the memory that it needs. Any thread.
void gpuhost_image_free(struct gpuhost_image *it);

// Copies `data` into an area of the image, or into all of it if `area` is NULL. The rows of `data`
// start `row_pitch` bytes apart. A `row_pitch` of 0 means that they have no padding. Any thread.
gpuhost_status gpuhost_image_write(const struct gpuhost_image *image,
                                   const struct gpuhost_area *area,
                                   const void *data,
                                   size_t size,
                                   size_t row_pitch);

// Copies an area of the image, or all of it if `area` is NULL, to `data`. The rows of `data` start
// `row_pitch` bytes apart. A `row_pitch` of 0 means that they have no padding. Any thread.
gpuhost_status gpuhost_image_read(const struct gpuhost_image *image,
                                  const struct gpuhost_area *area,
                                  void *data,
                                  size_t size,
                                  size_t row_pitch);

// Starts to read the whole image, and returns at once. Any thread.
gpuhost_status gpuhost_image_download(const struct gpuhost_image *image, struct gpuhost_download **started);

// Sets `memory` to the image's `cl_mem`, which the image still owns. The host must have been
// started with `in_process`. Any thread.
gpuhost_status gpuhost_image_native(const struct gpuhost_image *image, void **memory);

// Copies an area of `source` into `image`, starting at column `x` of row `y`. A NULL `area` means
// all of `source`. Any thread.
gpuhost_status gpuhost_image_copy(const struct gpuhost_image *image,
                                  size_t x,
                                  size_t y,
                                  const struct gpuhost_image *source,
                                  const struct gpuhost_area *area);

// Fills an area of the image, or all of it if `area` is NULL, with the pixels at byte `offset` of
// `buffer`. Their rows have no padding. Any thread.
gpuhost_status gpuhost_image_copy_from_buffer(const struct gpuhost_image *image,
                                              const struct gpuhost_area *area,
                                              const struct gpuhost_buffer *buffer,
                                              size_t offset);

// Copies an area of the image, or all of it if `area` is NULL, to byte `offset` of `buffer`. The rows
// get no padding. Any thread.
gpuhost_status gpuhost_image_copy_to_buffer(const struct gpuhost_image *image,
                                            const struct gpuhost_area *area,
                                            const struct gpuhost_buffer *buffer,
                                            size_t offset);

// Makes a volume of zeroes. `size` points to its width, height and depth. With `is_array` it is an
// array of two-dimensional images, between which a sampler never blends. Any thread.
gpuhost_status gpuhost_volume_new(const struct gpuhost_context *gpu,
                                  gpuhost_channels channels,
                                  gpuhost_channel_type channel_type,
                                  const size_t *size,
                                  bool is_array,
                                  struct gpuhost_volume **volume);

// Frees a volume. Queued work keeps the memory that it needs. Any thread.
void gpuhost_volume_free(struct gpuhost_volume *it);

// Copies unpadded pixels into a part of the volume, or into all of it if `part` is NULL.
// Any thread.
gpuhost_status gpuhost_volume_write(const struct gpuhost_volume *volume,
                                    const struct gpuhost_box *part,
                                    const void *data,
                                    size_t size);

// Copies the whole volume to `data`, which must have exactly the volume's size. Any thread.
gpuhost_status gpuhost_volume_read(const struct gpuhost_volume *volume, void *data, size_t size);

// Fills a part of the volume, or all of it if `part` is NULL, with the pixels at byte `offset` of
// `buffer`. Any thread.
gpuhost_status gpuhost_volume_copy_from_buffer(const struct gpuhost_volume *volume,
                                               const struct gpuhost_box *part,
                                               const struct gpuhost_buffer *buffer,
                                               size_t offset);

// Copies a part of the volume, or all of it if `part` is NULL, to byte `offset` of `buffer`.
// Any thread.
gpuhost_status gpuhost_volume_copy_to_buffer(const struct gpuhost_volume *volume,
                                             const struct gpuhost_box *part,
                                             const struct gpuhost_buffer *buffer,
                                             size_t offset);

// Runs the job `name`, which a plugin offers, on the calling thread. `run` may be NULL for the
// defaults. `outcome` is set to where the job ran and what it did, and may be NULL too.
// Any thread.
gpuhost_status gpuhost_run_job(const struct gpuhost_host *host,
                               const char *name,
                               const struct gpuhost_job_run *run,
                               struct gpuhost_outcome **outcome);

// Queues a run of a kernel, and returns without waiting. The arguments are checked against the
// kernel's parameters. If the run itself fails, the next read or `gpuhost_finish` returns the
// error. Any thread.
gpuhost_status gpuhost_launch(const struct gpuhost_kernel *kernel,
                              const struct gpuhost_grid *grid,
                              const struct gpuhost_argument *arguments,
                              size_t count);

// Like `gpuhost_launch`, with `GPUHOST_LAUNCH_` flags. Unless `task` is NULL, it is set to a task
// that is done when the launch is. Any thread.
gpuhost_status gpuhost_launch_with(const struct gpuhost_kernel *kernel,
                                   const struct gpuhost_grid *grid,
                                   const struct gpuhost_argument *arguments,
                                   size_t count,
                                   uint32_t flags,
                                   struct gpuhost_task **task);

// Takes a lease on the best free device that can serve the request. Any thread.
gpuhost_status gpuhost_take_lease(const struct gpuhost_host *host,
                                  const struct gpuhost_request *request,
                                  struct gpuhost_lease **lease);

// Like `gpuhost_take_lease`, but returns at once. Get the lease with `gpuhost_task_lease`.
// Any thread.
gpuhost_status gpuhost_take_lease_async(const struct gpuhost_host *host,
                                        const struct gpuhost_request *request,
                                        struct gpuhost_task **task);

// Takes leases on `count` different cards, or on every device that can serve the request if
// `count` is 0. It takes all of them or none, and lists the best first. Any thread.
gpuhost_status gpuhost_take_leases(const struct gpuhost_host *host,
                                   const struct gpuhost_request *request,
                                   size_t count,
                                   struct gpuhost_leases **leases);

// Waits for the queued work of all the leases, and frees them. Any thread.
void gpuhost_leases_free(struct gpuhost_leases *it);

// Returns the lease's context, or NULL if `lease` is NULL. The context belongs to the lease.
// Any thread.
const struct gpuhost_context *gpuhost_lease_context(const struct gpuhost_lease *lease);

// Tells whether the lease is on the device that the user chose or the request preferred. Returns
// GPUHOST_OK if it is, or if there was no such device. Otherwise the error says why the lease is
// on another device, and the lease is still usable. Any thread.
gpuhost_status gpuhost_lease_detour(const struct gpuhost_lease *lease);

// Waits for the lease's queued work, and frees the lease. Any thread.
void gpuhost_lease_free(struct gpuhost_lease *it);

// Frees a lease without waiting. The task is done when the lease's queued work is, and has that
// work's first error. Any thread.
gpuhost_status gpuhost_lease_release_async(struct gpuhost_lease *lease, struct gpuhost_task **task);

// Makes a handle of your own on a context, which stays valid after the lease has ended. Pass it as
// a later request's `prefer`, to get the context that holds your data again. Any thread.
gpuhost_status gpuhost_context_keep(const struct gpuhost_context *gpu, struct gpuhost_context **kept);

// Frees a handle from `gpuhost_context_keep`. Any thread.
void gpuhost_context_free(struct gpuhost_context *it);

// Returns the id of the context's device, or NULL if `gpu` is NULL. Any thread.
const char *gpuhost_context_device(const struct gpuhost_context *gpu);

// Returns whether two handles refer to the same context, so that what was made with one can be
// used with the other. Any thread.
bool gpuhost_context_equals(const struct gpuhost_context *a, const struct gpuhost_context *b);

// Waits for all queued work, and returns its first error. Any thread.
gpuhost_status gpuhost_finish(const struct gpuhost_context *gpu);

// Returns whether the context is gone, with everything that it held. That is true if `gpu` is
// NULL. Any thread.
bool gpuhost_context_is_lost(const struct gpuhost_context *gpu);

// Drops the lease's launches that have not started, and WAITS for the others, which may take
// seconds. Any thread.
gpuhost_status gpuhost_cancel_launches(const struct gpuhost_context *gpu);

// Drops the lease's launches that have not started, and returns at once. The task is done when the
// others are. Reading what a dropped launch would have written fails with GPUHOST_CANCELLED.
// Any thread.
gpuhost_status gpuhost_cancel_launches_async(const struct gpuhost_context *gpu, struct gpuhost_task **task);

// Fills `native` with OpenCL's own handles. The host must have been started with `in_process`.
// Any thread.
gpuhost_status gpuhost_context_native(const struct gpuhost_context *gpu, struct gpuhost_native *native);

// Sends the log of all hosts to `log`, up to and including `level`. A NULL `log` turns logging
// off. The previous callback is not called after this returns. Any thread.
void gpuhost_set_log(gpuhost_log_level level, gpuhost_log_fn log, void *user);

// Makes a pinned buffer of `size` zero bytes. With `is_shared`, a device that shares the host's
// memory uses the pinned memory directly, so nothing is transferred. That has two costs. Each fill
// must write every value. And the pinned buffer cannot be filled or read until each handle from
// `gpuhost_pinned_buffer` is freed. Any thread.
gpuhost_status gpuhost_pinned_new(const struct gpuhost_context *gpu,
                                  gpuhost_type value_type,
                                  size_t size,
                                  bool is_shared,
                                  struct gpuhost_pinned **pinned);

// Makes a `gpuhost_buffer` for the pinned buffer, to use in launches and copies.
// One thread at a time.
gpuhost_status gpuhost_pinned_buffer(const struct gpuhost_pinned *pinned, struct gpuhost_buffer **buffer);

// Calls `fill` to write the pinned memory in place, and queues its transfer to the device. If
// `fill` fails, its status is returned, and the buffer holds what it has written so far.
// One thread at a time.
gpuhost_status gpuhost_pinned_fill(struct gpuhost_pinned *pinned, gpuhost_fill_fn fill, void *user);

// Waits for the commands that write to the buffer, and points `data` at what the device then
// holds. The data stays valid until the next call with `pinned`. One thread at a time.
gpuhost_status gpuhost_pinned_read(struct gpuhost_pinned *pinned, const void **data);

// Starts to transfer the buffer from the device. Once the task is done, `gpuhost_pinned_fetched`
// does not wait, except that shared memory waits for any later commands that write to it.
// One thread at a time.
gpuhost_status gpuhost_pinned_fetch(struct gpuhost_pinned *pinned, struct gpuhost_task **task);

// Waits for the last `gpuhost_pinned_fetch`, and points `data` at what it transferred. The data
// stays valid until the next call with `pinned`. If the device uses the pinned memory directly,
// this waits for later commands too, like `gpuhost_pinned_read`. One thread at a time.
gpuhost_status gpuhost_pinned_fetched(struct gpuhost_pinned *pinned, const void **data);

// Frees a pinned buffer. Queued work keeps the memory that it needs. Any thread.
void gpuhost_pinned_free(struct gpuhost_pinned *it);

// Builds OpenCL C. A program that was built before comes from the cache. Any thread.
gpuhost_status gpuhost_build(const struct gpuhost_context *gpu,
                             const char *source,
                             struct gpuhost_program **program);

// Like `gpuhost_build`, with files, headers and options. Any thread.
gpuhost_status gpuhost_build_from(const struct gpuhost_context *gpu,
                                  const struct gpuhost_source *source,
                                  struct gpuhost_program **program);

// Like `gpuhost_build_from`, but returns at once. Get the program with `gpuhost_task_program`.
// Any thread.
gpuhost_status gpuhost_build_async(const struct gpuhost_context *gpu,
                                   const struct gpuhost_source *source,
                                   struct gpuhost_task **task);

// Returns whether the program came from the cache, so that nothing was compiled. Returns false if
// `program` is NULL. Any thread.
bool gpuhost_program_was_cached(const struct gpuhost_program *program);

// Returns the compiler's warnings, or NULL if `program` is NULL. The text belongs to the program.
// Any thread.
const char *gpuhost_program_log(const struct gpuhost_program *program);

// Frees a program. Its kernels stay usable. Any thread.
void gpuhost_program_free(struct gpuhost_program *it);

// Finds one of a program's kernels. Any thread.
gpuhost_status gpuhost_kernel_new(const struct gpuhost_program *program,
                                  const char *name,
                                  struct gpuhost_kernel **kernel);

// Returns the largest work-group size that is sure to work for the kernel, or 0 if `kernel` is
// NULL. Any thread.
size_t gpuhost_kernel_work_group_limit(const struct gpuhost_kernel *kernel);

// Frees a kernel. Any thread.
void gpuhost_kernel_free(struct gpuhost_kernel *it);

// Sets `value` to a numeric property of the context's device. Any thread.
gpuhost_status gpuhost_context_property(const struct gpuhost_context *gpu,
                                        gpuhost_property property,
                                        uint64_t *value);

// Reads a property of the context's device, such as a string, by its OpenCL code. It copies up to
// `room` bytes to `data`, and sets `size` to the property's full size. Any thread.
gpuhost_status gpuhost_context_property_bytes(const struct gpuhost_context *gpu,
                                              gpuhost_property property,
                                              void *data,
                                              size_t room,
                                              size_t *size);

// Sets `value` to a numeric property of the kernel. Any thread.
gpuhost_status gpuhost_kernel_property(const struct gpuhost_kernel *kernel,
                                       gpuhost_property property,
                                       uint64_t *value);

// Like `gpuhost_context_property_bytes`, for a kernel. Any thread.
gpuhost_status gpuhost_kernel_property_bytes(const struct gpuhost_kernel *kernel,
                                             gpuhost_property property,
                                             void *data,
                                             size_t room,
                                             size_t *size);

// Makes a handle to use as a request's `cancel` or `stop`. Any thread.
gpuhost_status gpuhost_cancel_new(struct gpuhost_cancel **cancel);

// Cancels every request that uses this handle. The handle cannot be reset. Any thread.
gpuhost_status gpuhost_cancel_now(const struct gpuhost_cancel *cancel);

// Returns whether the handle has been cancelled, or false if `cancel` is NULL. Long work in
// software should check this now and then. Any thread.
bool gpuhost_cancel_is_set(const struct gpuhost_cancel *cancel);

// Frees the handle. Any thread.
void gpuhost_cancel_free(struct gpuhost_cancel *it);

// Calls `on_device` on the best device, again on the next if that one fails, and `in_software` if
// none is left. A callback returns the status of its first call that failed. These statuses move
// the work on from a device: DEVICE_LOST, HUNG, CRASHED, DRIVER_ERROR, BUSY, BUILD_FAILED,
// OUT_OF_MEMORY and UNSUPPORTED. Any other failure ends the run. `outcome` says why the work fell
// back, and may be NULL. The callbacks run on the calling thread. Any thread.
gpuhost_status gpuhost_run(const struct gpuhost_host *host,
                           const struct gpuhost_request *request,
                           gpuhost_device_fn on_device,
                           gpuhost_software_fn in_software,
                           void *user,
                           struct gpuhost_outcome **outcome);

// Like `gpuhost_run`, but takes the callbacks in a struct, which can also have checks of the
// device's result. A result that fails its check is not used: the outcome's `is_software` says
// which result to use. The callbacks run on the calling thread. Any thread.
gpuhost_status gpuhost_run_work(const struct gpuhost_host *host,
                                const struct gpuhost_request *request,
                                const struct gpuhost_work *work,
                                struct gpuhost_outcome **outcome);

// Like `gpuhost_run_work`, but returns at once. The callbacks run on one of the host's threads,
// perhaps after the task is freed, so free `user` in `release`. Get the outcome with
// `gpuhost_task_outcome`. Any thread.
gpuhost_status gpuhost_run_async(const struct gpuhost_host *host,
                                 const struct gpuhost_request *request,
                                 const struct gpuhost_work *work,
                                 struct gpuhost_task **task);

// Frees an outcome. Any thread.
void gpuhost_outcome_free(struct gpuhost_outcome *it);

// Takes a snapshot of the host's state. If `waits` is true, it first waits until every driver has
// been checked. Otherwise it returns at once, as a window's thread needs. Any thread.
gpuhost_status gpuhost_get_state(const struct gpuhost_host *host, bool waits, struct gpuhost_state **state);

// Frees a state, with all of its lists and strings. Any thread.
void gpuhost_state_free(struct gpuhost_state *it);

// Makes a stream, which runs `work` on each frame that is pushed. After a fault it moves to
// another device, or to software. An error that moving would not avoid ends the stream, and every
// later call on it returns that error. Any thread.
gpuhost_status gpuhost_stream_new(const struct gpuhost_host *host,
                                  const struct gpuhost_request *request,
                                  const struct gpuhost_stream_work *work,
                                  struct gpuhost_stream **stream);

// Adds a frame whose result has `output_size` bytes. If the stream runs in software, the result is
// computed at once. One thread at a time.
gpuhost_status gpuhost_stream_push(struct gpuhost_stream *stream,
                                   const void *data,
                                   size_t size,
                                   size_t output_size);

// Like `gpuhost_stream_push`, without a copy: `fill` writes the whole frame in place. If `fill`
// fails, no frame is pushed. One thread at a time.
gpuhost_status gpuhost_stream_push_with(struct gpuhost_stream *stream,
                                        size_t size,
                                        size_t output_size,
                                        gpuhost_fill_fn fill,
                                        void *user);

// Waits for the oldest frame's result, and sets `data` and `size` to it. The result stays valid
// until the next push or pop. `data` is set to NULL if no frame is under way.
// One thread at a time.
gpuhost_status gpuhost_stream_pop(struct gpuhost_stream *stream, const void **data, size_t *size);

// Like `gpuhost_stream_pop`, but copies the result to `data`, which must have exactly the result's
// size. Sets `popped` to whether there was a frame. One thread at a time.
gpuhost_status gpuhost_stream_pop_into(struct gpuhost_stream *stream, void *data, size_t size, bool *popped);

// Returns whether a result must be popped before another frame is pushed. Returns false if
// `stream` is NULL. One thread at a time.
bool gpuhost_stream_is_full(const struct gpuhost_stream *stream);

// Sets `is_ready` to whether a pop would find a result, or an error, without waiting.
// One thread at a time.
gpuhost_status gpuhost_stream_is_ready(struct gpuhost_stream *stream, bool *is_ready);

// Sets `outcome` to where the stream's frames run now, with the reason if that is a fallback. It
// fails before the first frame. One thread at a time.
gpuhost_status gpuhost_stream_outcome(const struct gpuhost_stream *stream, struct gpuhost_outcome **outcome);

// Waits for the stream's queued work, and frees the stream. Any thread.
void gpuhost_stream_free(struct gpuhost_stream *it);

// Returns whether a wait for the task would return at once. That is true if `task` is NULL.
// One thread at a time.
bool gpuhost_task_is_done(const struct gpuhost_task *task);

// Calls `wake` when the task is done, or at once if it is done already. One thread at a time.
gpuhost_status gpuhost_task_when_done(struct gpuhost_task *task, gpuhost_wake_fn wake, void *user);

// Waits for the task, and returns its status. One thread at a time.
gpuhost_status gpuhost_task_wait(struct gpuhost_task *task);

// Waits for a task from `gpuhost_run_async`, and sets `outcome` to where its work ran.
// One thread at a time.
gpuhost_status gpuhost_task_outcome(struct gpuhost_task *task, struct gpuhost_outcome **outcome);

// Waits for a task from `gpuhost_take_lease_async`, and takes its lease. The lease can be taken
// only once. One thread at a time.
gpuhost_status gpuhost_task_lease(struct gpuhost_task *task, struct gpuhost_lease **lease);

// Waits for a task from `gpuhost_build_async`, and sets `program` to what it built.
// One thread at a time.
gpuhost_status gpuhost_task_program(struct gpuhost_task *task, struct gpuhost_program **program);

// Waits for a timed launch, and sets `seconds` to how long it ran by the device's clock.
// One thread at a time.
gpuhost_status gpuhost_task_seconds(struct gpuhost_task *task, double *seconds);

// Frees a task, without waiting for it. A request that is still waiting for a device is cancelled,
// unless it has a `cancel` or `stop` of its own. So is a job whose device fails afterwards: it gets
// no fallback. Other work runs to its end. Any thread.
void gpuhost_task_free(struct gpuhost_task *it);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPUHOST_H */
