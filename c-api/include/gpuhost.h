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

// As a launch's flag: round the grid up to whole work-groups, and choose a good one unless the grid does.
// The kernel must skip the extra items.
#define GPUHOST_LAUNCH_PADDED 1

// As a launch's flag: have the device time it, for `gpuhost_task_seconds`.
#define GPUHOST_LAUNCH_TIMED 2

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

// Builds that go on in the background.
typedef struct gpuhost_builds gpuhost_builds;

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

// A buffer that you reach through pinned memory, with no copy by the CPU. It pays for data that moves often.
typedef struct gpuhost_pinned gpuhost_pinned;

// Compiled kernels.
typedef struct gpuhost_program gpuhost_program;

// Runs one job on frame after frame. It holds a lease from its first frame until it is freed.
typedef struct gpuhost_stream gpuhost_stream;

// A call that has returned at once. Each function that starts one says what it gives.
typedef struct gpuhost_task gpuhost_task;

// A three-dimensional image, or an array of two-dimensional ones.
typedef struct gpuhost_volume gpuhost_volume;

// How a call ended. Later releases may add values.
typedef int32_t gpuhost_status;

// The type of a value, or of a buffer's values, which a launch checks against the kernel's.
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

// What a program is built from: any of the text and the files, or else SPIR-V.
typedef struct gpuhost_source {
  // `sizeof` this struct.
  size_t size;
  // Source text, in any encoding.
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

// A step that fixes a problem, to draw as a button.
typedef struct gpuhost_action {
  // `rescan`, `enable_acceleration`, `choose_automatically`, `enable_device`, `enable_driver`,
  // `disable_driver`, `enable_plugin`, `clear_setting`, `show_leases`, `diagnose`,
  // `forget_timings` or `disable_device`. Skip any other.
  const char *kind;
  // The device, driver, plugin or `plugin.setting` that it acts on, or empty.
  const char *target;
} gpuhost_action;

// One part of a message or a remedy, to translate. docs/messages.md lists the keys.
typedef struct gpuhost_phrase {
  // A key that never changes, such as `driver.hung`. Show `text` for one that you do not know.
  const char *key;
  // The names of its values and those values in turn, and then NULL.
  const char *const *values;
  // The phrase in English.
  const char *text;
} gpuhost_phrase;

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
  // The parts of the message. A colon and a space go between two.
  const struct gpuhost_phrase *const *message_phrases;
  // The parts of the remedy. A space goes between two.
  const struct gpuhost_phrase *const *remedy_phrases;
} gpuhost_error;

// How a build on one device went.
typedef struct gpuhost_build_report {
  // The device's id.
  const char *device;
  // Why it cannot run the program, or NULL.
  const struct gpuhost_error *failure;
  // The compiler's output.
  const char *log;
  // How many devices the program is being built on.
  size_t total;
  // Whether nothing had to be compiled.
  bool was_cached;
} gpuhost_build_report;

// Says that a task has finished, or that there is an event. It runs on any thread, so it must only post
// a message to your main loop, and never call gpuhost. It is not called once its handle is freed.
typedef void (*gpuhost_wake_fn)(void *user);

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

// Takes a line that a kernel's `printf` or an open device's driver prints, whole and as it is. It runs on
// any thread, one call at a time, and must not call gpuhost. It is not called once the host is freed.
typedef void (*gpuhost_output_fn)(const char *line, void *user);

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
  // Keeps the user's choices in memory, and touches no settings file of theirs. It is the
  // `own_settings` of a `gpuhost_state` that you have saved, or empty.
  const char *own_settings;
  // What hears of kernels' and drivers' output. The log has only the first 64 KiB of that.
  gpuhost_output_fn output;
  // What that is given.
  void *user;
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

// The channels of a pixel.
typedef uint32_t gpuhost_channels;

// How a channel is stored.
typedef uint32_t gpuhost_channel_type;

// A part of a volume. This struct never grows.
typedef struct gpuhost_box {
  // Its first column, row and slice.
  size_t origin[3];
  // How many of each it has.
  size_t size[3];
} gpuhost_box;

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
  // Room for later switches. Leave it zero.
  uint8_t reserved[7];
  // It takes a permit of its own, even if this thread holds a suitable lease.
  bool is_separate;
  // The id of a device, or `software`, that you keep as the user's choice. If that cannot serve,
  // another does, and the outcome says why. A choice in gpuhost's settings comes first.
  const char *preferred_device;
  // The ids of devices to pass over, and then NULL.
  const char *const *except;
  // The sort of hardware that it needs: `gpu`, `accelerator` or `cpu`.
  const char *kind;
  // The source language that the device must take, such as `spir-v`.
  const char *language;
  // The size of the largest buffer that it needs.
  uint64_t largest_buffer_bytes;
  // The work's name for people, such as `Gaussian blur`.
  const char *work_title;
  // The unit in which people are shown its sizes, such as `megapixels`.
  const char *work_unit;
  // The size that makes one such unit.
  uint64_t work_unit_size;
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

// A device that work was tried on in vain.
typedef struct gpuhost_attempt {
  // Its id.
  const char *device;
  // What went wrong there.
  const struct gpuhost_error *error;
} gpuhost_attempt;

// Where work ran, and why.
typedef struct gpuhost_outcome {
  // The id of the device that finished it, which may be `software`. This text is never freed.
  const char *device;
  // Why that is not where it would have run on a healthy, idle machine, or NULL.
  const struct gpuhost_error *fell_back;
  // Why named work was placed there, or NULL.
  const char *choice;
  // What a job did, or empty.
  const char *summary;
  // How long the work took, without the wait for its first device.
  double seconds;
  // A PNG file that a sample run has made, or NULL.
  const uint8_t *picture;
  // Its size.
  size_t picture_size;
  // Each device that was tried before, in order, with its error.
  const struct gpuhost_attempt *const *passed_over;
  // Whether the result is the one that software has made.
  bool is_software;
  // Whether it has passed the work's test.
  bool was_tested;
  // Whether it has matched software's.
  bool was_compared;
} gpuhost_outcome;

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

// Leases that were taken together.
typedef struct gpuhost_leases {
  // Each, and then NULL. They belong to this.
  const struct gpuhost_lease *const *list;
} gpuhost_leases;

// OpenCL's own handles. They belong to the context. Its queue is in order, and has profiling enabled.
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

// Takes a line of the log. `target` is the part that it comes from, such as `gpuhost::driver`. It runs
// on any thread, one call at a time, and must not call gpuhost.
typedef void (*gpuhost_log_fn)(gpuhost_log_level level, const char *target, const char *line, void *user);

// Writes `size` bytes at `data`.
typedef void (*gpuhost_fill_fn)(void *data, size_t size, void *user);

// One of these constants, or OpenCL's own `CL_DEVICE_` or `CL_KERNEL_` code.
typedef uint32_t gpuhost_property;

// Does work on a device. The context belongs to the call.
typedef gpuhost_status (*gpuhost_device_fn)(const struct gpuhost_context *gpu, void *user);

// Does the same work in software.
typedef gpuhost_status (*gpuhost_software_fn)(void *user);

// Answers a question about the results that the other callbacks have left with `user`.
typedef bool (*gpuhost_check_fn)(void *user);

// Frees `user`.
typedef void (*gpuhost_release_fn)(void *user);

// One job. With `matches` or `passes` it is checked, and its request must name the work. Both versions
// may then run, so each keeps its result in a place of its own, and the outcome says which to use.
typedef struct gpuhost_work {
  // `sizeof` this struct.
  size_t size;
  // The version for a device. It may be called several times.
  gpuhost_device_fn on_device;
  // The version in software. It is called at most once.
  gpuhost_software_fn in_software;
  // Whether the device's result is close enough to software's. It is asked for some jobs.
  gpuhost_check_fn matches;
  // Whether the device's result passes a cheap test. It is asked for every job.
  gpuhost_check_fn passes;
  // Called last, once, on any thread, even if the call fails, unless this struct's size is wrong.
  gpuhost_release_fn release;
  // What each of them is given.
  void *user;
} gpuhost_work;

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

// Where the next job of one named work will go, if it is like the last.
typedef struct gpuhost_outlook {
  // The work's name.
  const char *work;
  // Its title, or else its name.
  const char *title;
  // The id of the device, or `software`.
  const char *device;
  // Where and why, in a sentence for people.
  const char *sentence;
} gpuhost_outlook;

// A host at one moment.
typedef struct gpuhost_state {
  // Where choices are saved. Empty if you keep them yourself.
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
  // The user's choices as a text to save, if the host was started with `own_settings`, or else NULL.
  const char *own_settings;
  // Where each named work goes, which need not be `next_device`.
  const struct gpuhost_outlook *const *outlooks;
  // Whether named work is timed, and goes where it has proved fastest.
  bool is_learning;
} gpuhost_state;

// Queues one frame's launches. The output starts as zeroes. All three handles belong to the call.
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

// Answers a question about two runs of bytes.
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
  // The version for a device. After a fault, the frames that are not out yet are done again.
  gpuhost_frame_device_fn on_device;
  // The version in software.
  gpuhost_frame_software_fn in_software;
  // Whether the device's output, the first, is close enough to software's. The work must have a name.
  gpuhost_frame_check_fn matches;
  // Whether a frame's input, the first, and its output pass a cheap test. The work must have a name.
  gpuhost_frame_check_fn passes;
  // What each of them is given. It must outlive the stream.
  void *user;
  // How many frames may be under way, or 0 for 4.
  size_t depth;
} gpuhost_stream_work;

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

// Of a kernel: the number that its work-groups had best be a multiple of.
#define GPUHOST_WORK_GROUP_MULTIPLE 2

// The bytes of local memory that a device has, or that a kernel uses.
#define GPUHOST_LOCAL_MEMORY 3

// Of a kernel: the bytes of private memory that each item uses.
#define GPUHOST_PRIVATE_MEMORY 4

// Of a device: the bytes that the start of a view must be a multiple of.
#define GPUHOST_VIEW_ALIGNMENT 5

// Of a device: how many more bytes this context may allocate.
#define GPUHOST_AVAILABLE_MEMORY 6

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

// Added to one of those: a vector, an array or a complex number that is made of such numbers. It passes as
// GPUHOST_BYTES does, unless the kernel would read floats as another type, or another type as floats.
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

// Makes a buffer of `size` bytes: a copy of `data`, or zeroes for NULL. Any thread.
gpuhost_status gpuhost_buffer_new(const struct gpuhost_context *gpu,
                                  gpuhost_type value_type,
                                  const void *data,
                                  size_t size,
                                  struct gpuhost_buffer **buffer);

// Gives another handle on the same memory, whose values have another type. Any thread.
gpuhost_status gpuhost_buffer_cast(const struct gpuhost_buffer *buffer,
                                   gpuhost_type value_type,
                                   struct gpuhost_buffer **cast);

// Gives a part of it as a buffer. `offset` must be a multiple of GPUHOST_VIEW_ALIGNMENT's value. Any thread.
gpuhost_status gpuhost_buffer_view(const struct gpuhost_buffer *buffer,
                                   size_t offset,
                                   size_t size,
                                   struct gpuhost_buffer **view);

// Its size; 0 for NULL. Any thread.
size_t gpuhost_buffer_size(const struct gpuhost_buffer *buffer);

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

// Repeats a value of `value_size` bytes over a part of it that holds a whole number of them. Any thread.
gpuhost_status gpuhost_buffer_fill(const struct gpuhost_buffer *buffer,
                                   size_t offset,
                                   size_t size,
                                   const void *value,
                                   size_t value_size);

// Copies `data`, whose rows are unpadded, into an area of rows that have `row_size` bytes. The area's `x`
// and `width` count bytes. Any thread.
gpuhost_status gpuhost_buffer_write_area(const struct gpuhost_buffer *buffer,
                                         const struct gpuhost_area *area,
                                         size_t row_size,
                                         const void *data,
                                         size_t size);

// Fills `data` from such an area, which has exactly its size. Any thread.
gpuhost_status gpuhost_buffer_read_area(const struct gpuhost_buffer *buffer,
                                        const struct gpuhost_area *area,
                                        size_t row_size,
                                        void *data,
                                        size_t size);

// Copies such an area of `source` to the byte `x` of the row `y`. Any thread.
gpuhost_status gpuhost_buffer_copy_area(const struct gpuhost_buffer *buffer,
                                        size_t x,
                                        size_t y,
                                        size_t row_size,
                                        const struct gpuhost_buffer *source,
                                        const struct gpuhost_area *area,
                                        size_t source_row_size);

// Starts to read it as it is after the commands queued so far, and returns at once. Any thread.
gpuhost_status gpuhost_buffer_download(const struct gpuhost_buffer *buffer,
                                       size_t offset,
                                       size_t size,
                                       struct gpuhost_download **started);

// Sets `memory` to its `cl_mem`, which belongs to it, if the host was started `in_process`. Any thread.
gpuhost_status gpuhost_buffer_native(const struct gpuhost_buffer *buffer, void **memory);

// Starts to build a program on every enabled device, without a lease, so that later builds come from the cache.
// Any thread.
gpuhost_status gpuhost_build_everywhere(const struct gpuhost_host *host,
                                        const struct gpuhost_source *source,
                                        struct gpuhost_builds **builds);

// Sets `report` to the next one, which lasts until the next call. It is NULL if all have come or, without
// `waits`, if none is there yet. One thread at a time.
gpuhost_status gpuhost_builds_next(struct gpuhost_builds *builds,
                                   bool waits,
                                   const struct gpuhost_build_report **report);

// Whether every report has been taken, as for NULL. One thread at a time.
bool gpuhost_builds_are_finished(const struct gpuhost_builds *builds);

// Frees it, and lets the builds finish unwatched. Any thread.
void gpuhost_builds_free(struct gpuhost_builds *it);

// Sets the master switch. Like each choice, it is saved at once. Any thread.
gpuhost_status gpuhost_set_acceleration(const struct gpuhost_host *host, bool on);

// Sets whether named work is timed, and goes where it has proved fastest. Any thread.
gpuhost_status gpuhost_set_learning(const struct gpuhost_host *host, bool on);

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

// The same, without waiting. Events tell how it goes. Any thread.
gpuhost_status gpuhost_start_rescan(const struct gpuhost_host *host);

// Empties the cache of compiled programs. Any thread.
gpuhost_status gpuhost_clear_kernel_cache(const struct gpuhost_host *host);

// Forgets where named work has proved fastest. Any thread.
gpuhost_status gpuhost_forget_timings(const struct gpuhost_host *host);

// Whether `gpuhost_download_wait` would return at once, as it does for NULL. One thread at a time.
bool gpuhost_download_is_done(const struct gpuhost_download *download);

// Has `wake` called once it is done, or at once if it is. One thread at a time.
gpuhost_status gpuhost_download_when_done(struct gpuhost_download *download,
                                          gpuhost_wake_fn wake,
                                          void *user);

// Waits for it, and copies its bytes to `data`, which has exactly their size. One thread at a time.
gpuhost_status gpuhost_download_wait(struct gpuhost_download *download, void *data, size_t size);

// Frees it. That does not wait. Any thread.
void gpuhost_download_free(struct gpuhost_download *it);

// The error of this thread's last call that failed, or NULL if none has. It lasts until the next one
// fails. Any thread.
const struct gpuhost_error *gpuhost_last_error(void);

// Makes this the thread's last error and returns its status, for a callback to fail with. One that
// names no failure counts as GPUHOST_OTHER. Any thread.
gpuhost_status gpuhost_fail(gpuhost_status status, const char *message);

// Subscribes to what happens from now on. One that falls 1,024 events behind misses some. Any thread.
gpuhost_status gpuhost_subscribe(const struct gpuhost_host *host, struct gpuhost_events **events);

// The same, and calls `wake` after each event, so that your main loop need not poll. Any thread.
gpuhost_status gpuhost_subscribe_waking(const struct gpuhost_host *host,
                                        gpuhost_wake_fn wake,
                                        void *user,
                                        struct gpuhost_events **events);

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

// Sets `has` to whether its images can have this format. Any thread.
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

// Copies an area of `source`, or for NULL all of it, to the column `x` and the row `y`. Any thread.
gpuhost_status gpuhost_image_copy(const struct gpuhost_image *image,
                                  size_t x,
                                  size_t y,
                                  const struct gpuhost_image *source,
                                  const struct gpuhost_area *area);

// Fills an area of it with the unpadded pixels at `offset` of a buffer. Any thread.
gpuhost_status gpuhost_image_copy_from_buffer(const struct gpuhost_image *image,
                                              const struct gpuhost_area *area,
                                              const struct gpuhost_buffer *buffer,
                                              size_t offset);

// Copies an area of it, unpadded, to `offset` of a buffer. Any thread.
gpuhost_status gpuhost_image_copy_to_buffer(const struct gpuhost_image *image,
                                            const struct gpuhost_area *area,
                                            const struct gpuhost_buffer *buffer,
                                            size_t offset);

// Makes a volume of zeroes. `size` points to its width, height and depth. Any thread.
gpuhost_status gpuhost_volume_new(const struct gpuhost_context *gpu,
                                  gpuhost_channels channels,
                                  gpuhost_channel_type channel_type,
                                  const size_t *size,
                                  bool is_array,
                                  struct gpuhost_volume **volume);

// Frees it. Queued work keeps what it needs. Any thread.
void gpuhost_volume_free(struct gpuhost_volume *it);

// Copies unpadded pixels into a part of it, or for NULL into all of it. Any thread.
gpuhost_status gpuhost_volume_write(const struct gpuhost_volume *volume,
                                    const struct gpuhost_box *part,
                                    const void *data,
                                    size_t size);

// Fills `data`, which has exactly its size, with all of it. Any thread.
gpuhost_status gpuhost_volume_read(const struct gpuhost_volume *volume, void *data, size_t size);

// Fills a part of it with the pixels at `offset` of a buffer. Any thread.
gpuhost_status gpuhost_volume_copy_from_buffer(const struct gpuhost_volume *volume,
                                               const struct gpuhost_box *part,
                                               const struct gpuhost_buffer *buffer,
                                               size_t offset);

// Copies a part of it to `offset` of a buffer. Any thread.
gpuhost_status gpuhost_volume_copy_to_buffer(const struct gpuhost_volume *volume,
                                             const struct gpuhost_box *part,
                                             const struct gpuhost_buffer *buffer,
                                             size_t offset);

// Runs a plugin's job. `run` and `outcome` may be NULL. Any thread, and the job runs on it.
gpuhost_status gpuhost_run_job(const struct gpuhost_host *host,
                               const char *name,
                               const struct gpuhost_job_run *run,
                               struct gpuhost_outcome **outcome);

// Queues a run of a kernel, and returns without waiting. The arguments are checked against its
// parameters. An error of the run itself comes from the next read or `gpuhost_finish`. Any thread.
gpuhost_status gpuhost_launch(const struct gpuhost_kernel *kernel,
                              const struct gpuhost_grid *grid,
                              const struct gpuhost_argument *arguments,
                              size_t count);

// The same, with `GPUHOST_LAUNCH_` flags. Unless `task` is NULL, it gives one that ends with the launch.
// Any thread.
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

// The same, without waiting. The task gives `gpuhost_task_lease`. Any thread.
gpuhost_status gpuhost_take_lease_async(const struct gpuhost_host *host,
                                        const struct gpuhost_request *request,
                                        struct gpuhost_task **task);

// Takes `count` different cards, or for 0 every device that can serve the request, all or nothing. It gives
// a list of leases, the best first. Any thread.
gpuhost_status gpuhost_take_leases(const struct gpuhost_host *host,
                                   const struct gpuhost_request *request,
                                   size_t count,
                                   struct gpuhost_leases **leases);

// Frees them. That waits for their queued work. Any thread.
void gpuhost_leases_free(struct gpuhost_leases *it);

// The lease's context, which belongs to it; NULL for NULL. Any thread.
const struct gpuhost_context *gpuhost_lease_context(const struct gpuhost_lease *lease);

// Fails with the reason if its device is not the one that was chosen or preferred. The lease is good all the
// same. Any thread.
gpuhost_status gpuhost_lease_detour(const struct gpuhost_lease *lease);

// Frees it. That waits for its queued work. Any thread.
void gpuhost_lease_free(struct gpuhost_lease *it);

// Frees a lease without waiting. The task ends when its queued work has, with that work's first error.
// Any thread.
gpuhost_status gpuhost_lease_release_async(struct gpuhost_lease *lease, struct gpuhost_task **task);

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

// Whether it is gone, with all that it held, as NULL is. Any thread.
bool gpuhost_context_is_lost(const struct gpuhost_context *gpu);

// Drops the lease's launches that have not started, and WAITS for the others, which may take seconds.
// Any thread.
gpuhost_status gpuhost_cancel_launches(const struct gpuhost_context *gpu);

// The same, without waiting. A read of what they would have written is GPUHOST_CANCELLED. Any thread.
gpuhost_status gpuhost_cancel_launches_async(const struct gpuhost_context *gpu, struct gpuhost_task **task);

// Fills in OpenCL's own handles, if the host was started `in_process`. Any thread.
gpuhost_status gpuhost_context_native(const struct gpuhost_context *gpu, struct gpuhost_native *native);

// Sends the lines of all hosts up to `level` to `log`, or for NULL nowhere. The callback that it replaces
// is not called after this returns. Any thread.
void gpuhost_set_log(gpuhost_log_level level, gpuhost_log_fn log, void *user);

// Makes one of `size` zeroes. One that `is_shared` is the device's own memory where that is the host's. In
// return, a fill must write every value, and it is not filled or read while it has a `gpuhost_buffer`. Any thread.
gpuhost_status gpuhost_pinned_new(const struct gpuhost_context *gpu,
                                  gpuhost_type value_type,
                                  size_t size,
                                  bool is_shared,
                                  struct gpuhost_pinned **pinned);

// Gives a handle on it as a buffer, for launches and copies. One thread at a time.
gpuhost_status gpuhost_pinned_buffer(const struct gpuhost_pinned *pinned, struct gpuhost_buffer **buffer);

// Lets `fill` write it in place, and queues its transfer to the device. One thread at a time.
gpuhost_status gpuhost_pinned_fill(struct gpuhost_pinned *pinned, gpuhost_fill_fn fill, void *user);

// Waits for the commands that write to it, and sets `data` to what the device then holds. That lasts until the
// next call with `pinned`. One thread at a time.
gpuhost_status gpuhost_pinned_read(struct gpuhost_pinned *pinned,
                                   const void **data);

// Starts its transfer from the device. Once the task is done, `gpuhost_pinned_fetched` does not wait.
// One thread at a time.
gpuhost_status gpuhost_pinned_fetch(struct gpuhost_pinned *pinned, struct gpuhost_task **task);

// As `gpuhost_pinned_read`, for what the last fetch has brought. One thread at a time.
gpuhost_status gpuhost_pinned_fetched(struct gpuhost_pinned *pinned, const void **data);

// Frees it. Queued work keeps what it needs. Any thread.
void gpuhost_pinned_free(struct gpuhost_pinned *it);

// Builds OpenCL C. A program that was built before comes from the cache. Any thread.
gpuhost_status gpuhost_build(const struct gpuhost_context *gpu,
                             const char *source,
                             struct gpuhost_program **program);

// The same, with files, headers and options. Any thread.
gpuhost_status gpuhost_build_from(const struct gpuhost_context *gpu,
                                  const struct gpuhost_source *source,
                                  struct gpuhost_program **program);

// The same, without waiting. The task gives `gpuhost_task_program`. Any thread.
gpuhost_status gpuhost_build_async(const struct gpuhost_context *gpu,
                                   const struct gpuhost_source *source,
                                   struct gpuhost_task **task);

// Whether it came from the cache, so that nothing was compiled; false for NULL. Any thread.
bool gpuhost_program_was_cached(const struct gpuhost_program *program);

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

// Sets `value` to a property of its device that is a number. Any thread.
gpuhost_status gpuhost_context_property(const struct gpuhost_context *gpu,
                                        gpuhost_property property,
                                        uint64_t *value);

// Copies up to `room` bytes of a property that OpenCL's code names, such as a text, and sets `size` to how
// many it has. Any thread.
gpuhost_status gpuhost_context_property_bytes(const struct gpuhost_context *gpu,
                                              gpuhost_property property,
                                              void *data,
                                              size_t room,
                                              size_t *size);

// Sets `value` to a property of it that is a number. Any thread.
gpuhost_status gpuhost_kernel_property(const struct gpuhost_kernel *kernel,
                                       gpuhost_property property,
                                       uint64_t *value);

// As `gpuhost_context_property_bytes`, for a kernel. Any thread.
gpuhost_status gpuhost_kernel_property_bytes(const struct gpuhost_kernel *kernel,
                                             gpuhost_property property,
                                             void *data,
                                             size_t room,
                                             size_t *size);

// Makes something to cancel requests with. Any thread.
gpuhost_status gpuhost_cancel_new(struct gpuhost_cancel **cancel);

// Cancels its requests, for good. Any thread.
gpuhost_status gpuhost_cancel_now(const struct gpuhost_cancel *cancel);

// Whether it has been cancelled, which long work in software should ask now and then; false for NULL.
// Any thread.
bool gpuhost_cancel_is_set(const struct gpuhost_cancel *cancel);

// Frees it. Any thread.
void gpuhost_cancel_free(struct gpuhost_cancel *it);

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

// The same, for work that may be checked. A result that fails its check is never the one to use. Any
// thread, and the callbacks run on it.
gpuhost_status gpuhost_run_work(const struct gpuhost_host *host,
                                const struct gpuhost_request *request,
                                const struct gpuhost_work *work,
                                struct gpuhost_outcome **outcome);

// The same, without waiting. The callbacks run on a thread of the host's, perhaps after the task is freed,
// so free `user` in `release`. The task gives `gpuhost_task_outcome`. Any thread.
gpuhost_status gpuhost_run_async(const struct gpuhost_host *host,
                                 const struct gpuhost_request *request,
                                 const struct gpuhost_work *work,
                                 struct gpuhost_task **task);

// Frees it. Any thread.
void gpuhost_outcome_free(struct gpuhost_outcome *it);

// Takes the host's state. With `waits` every driver has its verdict first, and without it this
// returns at once, as a window's thread needs. Any thread.
gpuhost_status gpuhost_get_state(const struct gpuhost_host *host, bool waits, struct gpuhost_state **state);

// Frees it. Any thread.
void gpuhost_state_free(struct gpuhost_state *it);

// Makes a stream. After an error that no other device would avoid, each of its calls returns that error.
// Any thread.
gpuhost_status gpuhost_stream_new(const struct gpuhost_host *host,
                                  const struct gpuhost_request *request,
                                  const struct gpuhost_stream_work *work,
                                  struct gpuhost_stream **stream);

// Adds a frame whose result has `output_size` bytes. In software it is computed at once. One thread at a time.
gpuhost_status gpuhost_stream_push(struct gpuhost_stream *stream,
                                   const void *data,
                                   size_t size,
                                   size_t output_size);

// The same without a copy: `fill` writes all of the frame in place. One thread at a time.
gpuhost_status gpuhost_stream_push_with(struct gpuhost_stream *stream,
                                        size_t size,
                                        size_t output_size,
                                        gpuhost_fill_fn fill,
                                        void *user);

// Waits for the oldest frame's result, and sets `data` and `size` to it. It lasts until the next push or pop.
// `data` is NULL if no frame is under way. One thread at a time.
gpuhost_status gpuhost_stream_pop(struct gpuhost_stream *stream, const void **data, size_t *size);

// The same, into `data`, which has exactly the result's size. It sets `popped` to whether there was a frame.
// One thread at a time.
gpuhost_status gpuhost_stream_pop_into(struct gpuhost_stream *stream, void *data, size_t size, bool *popped);

// Whether a result has to be popped before another frame is pushed; false for NULL. One thread at a time.
bool gpuhost_stream_is_full(const struct gpuhost_stream *stream);

// Sets `is_ready` to whether a pop would find a result, or an error, without waiting. One thread at a time.
gpuhost_status gpuhost_stream_is_ready(struct gpuhost_stream *stream, bool *is_ready);

// Gives where its frames go now, and why that is a fallback if it is. It needs a first frame. One thread at a time.
gpuhost_status gpuhost_stream_outcome(const struct gpuhost_stream *stream,
                                      struct gpuhost_outcome **outcome);

// Frees it. That waits for its queued work. Any thread.
void gpuhost_stream_free(struct gpuhost_stream *it);

// Whether a wait for it would return at once, as it does for NULL. One thread at a time.
bool gpuhost_task_is_done(const struct gpuhost_task *task);

// Has `wake` called once it is done, or at once if it is. One thread at a time.
gpuhost_status gpuhost_task_when_done(struct gpuhost_task *task, gpuhost_wake_fn wake, void *user);

// Waits for it, and returns its status. One thread at a time.
gpuhost_status gpuhost_task_wait(struct gpuhost_task *task);

// Waits for it, and gives where its work ran. One thread at a time.
gpuhost_status gpuhost_task_outcome(struct gpuhost_task *task, struct gpuhost_outcome **outcome);

// Waits for it, and gives its lease, once. One thread at a time.
gpuhost_status gpuhost_task_lease(struct gpuhost_task *task, struct gpuhost_lease **lease);

// Waits for it, and gives its program. One thread at a time.
gpuhost_status gpuhost_task_program(struct gpuhost_task *task, struct gpuhost_program **program);

// Waits for a timed launch, and sets `seconds` to how long it ran by the device's clock. One thread at a time.
gpuhost_status gpuhost_task_seconds(struct gpuhost_task *task,
                                    double *seconds);

// Frees it, without waiting. A request that still waits for a device is given up, unless it has a `cancel`
// or `stop` of its own, and other work runs to its end. Any thread.
void gpuhost_task_free(struct gpuhost_task *it);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPUHOST_H */
