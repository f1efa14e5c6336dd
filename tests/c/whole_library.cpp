// The parts of gpuhost.hpp beyond a plain job. It needs a device.

#include <cassert>
// It defines the macro `I`, which gpuhost.hpp must not trip over.
#include <complex.h>
#include <gpuhost.hpp>
#include <numeric>

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/wait.h>
#include <unistd.h>

#include <thread>
#endif

using gpuhost::Gpu;
using Ints = std::vector<int>;

static const char *const KERNELS = R"(
kernel void twice(global const int *from, global int *to) { to[get_global_id(0)] = 2 * from[get_global_id(0)]; }
kernel void count(global int *x, int len) { if (get_global_id(0) < len) x[get_global_id(0)] = get_global_size(0) >= len; }
kernel void first(global float *x, float4 value) { x[0] = value.x; }
kernel void word(global uint *x) { x[0] += 1; }
kernel void deep(read_only image3d_t from, global float *to) { *to = read_imagef(from, (int4)(1, 0, 1, 0)).x; }
kernel void say(void) { printf("said by a kernel\n"); })";

// As OpenCL's headers declare `cl_int4` and `cl_float4`.
template <class T> union Vector4 {
    T s[4];
};

template <class Body> static gpuhost::Error error_of(Body body) {
    try {
        body();
    } catch (const gpuhost::Error &error) {
        return error;
    }
    std::abort();
}

static bool has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

// Stands in for a main loop, which sleeps until a callback has run.
static void await(const std::atomic<bool> &flag) {
#ifdef _WIN32
    while (!flag) Sleep(1);
#else
    while (!flag) usleep(1000);
#endif
}

template <class Task> static auto once_woken(Task task) {
    static std::atomic<bool> is_woken;
    is_woken = false;
    task.when_done([] { is_woken = true; });
    await(is_woken);
    assert(task.is_done());
    return task.wait();
}

static Ints doubled(Gpu gpu, const Ints &values) {
    auto result = gpu.buffer<int>(values.size());
    gpu.build(KERNELS).kernel("twice").launch(values.size(), gpu.upload(values), result);
    return result.download();
}

static void errors_and_outcomes(const gpuhost::Host &host) {
    for (int job = 0; job < 2; job++) {
        auto outcome = host.run({}, [](Gpu) { throw gpuhost::Error(GPUHOST_UNSUPPORTED, "mine"); }, [] {});
        assert(has(outcome->fell_back->message, "mine") && outcome->is_software && outcome->seconds > 0);
        assert(gpuhost::each(outcome->passed_over).size() == 1);
    }
    const char *device = host.run({}, [](Gpu) {}, [] {})->device;
    const char *why = host.run({}, [](Gpu gpu) { gpu.build("oops"); }, [] {})->fell_back->log;
    assert(has(why, "oops") && host.lease_async().wait().get() && !has(device, "software"));
    auto refuse = [&] { return host.run({}, [](Gpu) { throw gpuhost::Error(GPUHOST_UNSUPPORTED, "mine"); }, [] {}); };
    assert(has(refuse()->fell_back->message, refuse()->fell_back->message));

    host.set_device_enabled(device, false);
    const gpuhost::Error off = error_of([&] { host.lease(); });
    assert(off.actions.at(0).kind == "enable_device" && off.actions[0].target == device);
    assert(off.message_phrases.at(0).key == "device.disabled" && off.message_phrases[0].values.count("device"));
    host.set_device_enabled(device, true);

    gpuhost::Request request;
    request.preferred_device = "unplugged";
    auto outcome = host.run(request, [](Gpu) {}, [] { std::abort(); });
    assert(has(outcome->fell_back->message, "there is no device unplugged"));
}

static void tasks(const gpuhost::Host &host) {
    auto done = once_woken(host.run_async({}, [](Gpu gpu) { return doubled(gpu, {1, 2}); }, [] { return Ints{}; }));
    assert((done.value == Ints{2, 4}) && !done.outcome->is_software);
    auto refused = host.run_async({}, [](Gpu) { throw gpuhost::Error(GPUHOST_INVALID, "no"); }, [] {});
    refused.when_done(nullptr);
    assert(has(error_of([&] { refused.wait(); }).what(), "no"));

    auto lease = once_woken(host.lease_async());
    gpuhost::Source source;
    source.text = "#include \"all.h\"\n// caf\xe9\n";
    source.headers["all.h"] = std::string(KERNELS) + "\nkernel void letter(global int *x) { *x = (uchar)'\xe9'; }";
    auto program = once_woken(lease.gpu().build_async(source));
    auto numbers = lease.gpu().buffer<int>(1001);
    once_woken(program.kernel("letter").launch_async(1, numbers));
    assert(once_woken(numbers.download_async(0, 1)) == Ints{0xe9});
    const auto time = once_woken(program.kernel("count").launch_timed(gpuhost::Grid(1001).padded(), numbers, 1001));
    assert(time > 0);
    assert(numbers.download() == Ints(1001, 1));
    once_woken(lease.gpu().cancel_launches_async());
    once_woken(lease.release_async());

    auto builds = host.build_everywhere(source);
    const gpuhost_build_report *report = builds.next();
    assert(report->was_cached && !report->failure && !builds.next() && builds.are_finished());
    const auto all = host.leases(0);
    assert((all.gpus().size() == 1 && doubled(all.gpus()[0], {4}) == Ints{8}));
    assert(error_of([&] { host.leases(2); }).status == GPUHOST_NO_DEVICE);
}

static void checked_work(const gpuhost::Host &host) {
    const auto on_device = [](Gpu gpu) { return doubled(gpu, {1, 2}); };
    auto right = host.run_checked({"right", 2}, on_device, [] { return Ints{2, 4}; }, gpuhost::Checker<Ints>::within(0, 0));
    assert((right.value == Ints{2, 4}) && right.outcome->was_compared && !right.outcome->is_software);
    auto wrong = host.run_async({"wrong", 2}, on_device, [] { return Ints{2, 5}; }, gpuhost::Checker<Ints>::equal()).wait();
    assert((wrong.value == Ints{2, 5}) && wrong.outcome->fell_back->status == GPUHOST_WRONG_ANSWER);
    gpuhost::Checker<Ints> is_empty{nullptr, [](const Ints &values) { return values.empty(); }};
    assert(host.run_checked({"tested", 2}, on_device, [] { return Ints{}; }, is_empty).outcome->is_software);
}

static void streams(const gpuhost::Host &host, int factor_in_software) {
    gpuhost::StreamWork<int, int> work;
    work.on_device = [](Gpu gpu, const auto &from, const auto &to) { gpu.build(KERNELS).kernel("twice").launch(from.size(), from, to); };
    work.in_software = [&](gpuhost::Span<int> from, int *to, size_t) {
        for (int value : from) *to++ = factor_in_software * value;
    };
    work.matches = [](auto device, auto software) { return std::equal(device.begin(), device.end(), software.begin()); };
    work.depth = 2;
    auto stream = host.stream({factor_in_software == 2 ? "frames" : "wrong frames", 1}, work);
    stream.push(Ints{1, 2}, 2);
    auto fail_to_fill = [](int *, size_t) { throw gpuhost::Error(GPUHOST_OTHER, "no frame"); };
    assert(has(error_of([&] { stream.push_with(1, 1, fail_to_fill); }).what(), "no frame"));
    stream.push_with(1, 1, [](int *values, size_t) { *values = 5; });
    Ints first(2);
    assert(stream.is_full() && stream.pop_into(first) && first[1] == 2 * factor_in_software);
    assert(stream.pop().value()[0] == 5 * factor_in_software && !stream.pop() && !stream.is_ready());
    assert(stream.outcome()->is_software == (factor_in_software != 2));
}

static void buffers(Gpu gpu) {
    auto grid = gpu.buffer<int>(12);
    grid.fill(258);
    grid.fill(1, 10, 0);
    grid.write_area({1, 1, 2, 2}, 4, Ints{1, 2, 3, 4});
    auto other = gpu.buffer<int>(4);
    other.copy_area_from(0, 0, 2, grid, {1, 1, 2, 2}, 4);
    grid.copy_from(1, other, 3, 1);
    assert((grid.download() == Ints{258, 4, 0, 0, 0, 1, 2, 0, 0, 3, 4, 258}));
    assert((grid.download_area({2, 1, 1, 2}, 4) == Ints{2, 4}));
    assert(error_of([&] { grid.fill(11, 2, 1); }).status == GPUHOST_INVALID);

    const size_t aligned = gpu.property(GPUHOST_VIEW_ALIGNMENT) / sizeof(int);
    auto whole = gpu.buffer<int>(aligned + 1);
    whole.view(aligned, 1).fill(7);
    assert(whole.download().back() == 7);

    auto twice = gpu.build(std::string(KERNELS)).kernel("twice");
    for (bool is_shared : {false, true}) {
        auto pinned = gpu.pinned<int>(3, is_shared);
        pinned.fill_with([](int *values, size_t count) { std::iota(values, values + count, 1); });
        twice.launch(3, pinned, pinned);
        assert(pinned.read()[2] == 6);
        twice.launch(3, pinned, pinned);
        once_woken(pinned.fetch());
        assert(pinned.fetched()[2] == 12);
    }
    assert(twice.property(GPUHOST_WORK_GROUP_MULTIPLE) <= twice.property(GPUHOST_WORK_GROUP_LIMIT));
    assert(gpu.property(GPUHOST_LOCAL_MEMORY) >= 16384 && gpu.property(GPUHOST_AVAILABLE_MEMORY) > 0);
    char version[7] = {};
    size_t size = 0;
    gpuhost::check(gpuhost_context_property_bytes(gpu.get(), 0x102F, version, 6, &size));
    assert(has(version, "OpenCL") && size > 6);
}

static void types(Gpu gpu) {
    auto program = gpu.build(KERNELS);
    auto first = program.kernel("first"), word = program.kernel("word");
    const Vector4<float> floats{{1.5f}};
    auto pairs = gpu.buffer<std::complex<float>>(1);
    first.launch(1, pairs, floats);
    assert(pairs.download()[0].real() > 1);
    assert(has(error_of([&] { first.launch(1, pairs, Vector4<int>{}); }).what(), "made of i32"));
    assert(has(error_of([&] { first.launch(1, gpu.buffer<std::complex<double>>(1), floats); }).what(), "made of f64"));

    auto bytes = gpu.buffer<std::uint8_t>(4);
    assert(has(error_of([&] { word.launch(1, bytes); }).advice, "cast"));
    word.launch(1, bytes.cast<std::uint32_t>());
    word.launch(1, bytes.cast<std::array<std::uint8_t, 4>>());
    assert(bytes.download()[0] == 2);
}

static void images(Gpu gpu) {
    assert(gpu.has_format(GPUHOST_RGBA, GPUHOST_CHANNEL_F32));
    std::vector<float> values(2 * 1 * 2 * 4), copy(values.size());
    std::iota(values.begin(), values.end(), 0.0f);
    auto volume = gpu.volume(GPUHOST_RGBA, GPUHOST_CHANNEL_F32, {2, 1, 2});
    volume.write(values);
    auto buffer = gpu.buffer<float>(values.size());
    gpu.build(KERNELS).kernel("deep").launch(1, volume, buffer);
    assert(static_cast<int>(buffer.download()[0]) == 12);

    auto image = gpu.image(GPUHOST_RGBA, GPUHOST_CHANNEL_F32, 2, 2), twin = gpu.image(GPUHOST_RGBA, GPUHOST_CHANNEL_F32, 2, 2);
    auto layers = gpu.volume(GPUHOST_RGBA, GPUHOST_CHANNEL_F32, {2, 1, 2}, true);
    volume.copy_to_buffer(buffer);
    image.copy_from_buffer(buffer);
    twin.copy_from(0, 0, image);
    buffer.fill(0.0f);
    twin.copy_to_buffer(buffer);
    layers.copy_from_buffer(buffer);
    layers.read(copy);
    assert(copy == values);
}

#ifndef _WIN32
static void fork_while_another_thread_logs(const gpuhost::Host &host) {
    static std::atomic<bool> is_logging, has_forked;
    const gpuhost::Log log(GPUHOST_LOG_INFO, [](gpuhost_log_level, const char *, const char *) {
        is_logging = true;
        await(has_forked);
    });
    std::thread logger([&] { host.run({}, [](Gpu) { throw gpuhost::Error(GPUHOST_UNSUPPORTED, "mine"); }, [] {}); });
    await(is_logging);

    const pid_t child = fork();
    if (child == 0) {
        // This ends a child that hangs.
        alarm(30);
        gpuhost_set_log(0, nullptr, nullptr);
        _exit(0);
    }
    has_forked = true;
    logger.join();
    int status = -1;
    assert(waitpid(child, &status, 0) == child && status == 0);
}
#endif

int main() {
    static std::atomic<bool> is_logged, is_printed, has_event;
    const gpuhost::Log log(GPUHOST_LOG_INFO, [](gpuhost_log_level, const char *target, const char *line) {
        if (has(target, "driver") && has(line, "said by a kernel")) is_logged = true;
    });
    gpuhost::Options options;
    options.own_settings = "";
    options.output = [](const char *line, void *) { is_printed = is_printed || has(line, "said by a kernel"); };
    const gpuhost::Host host("whole", &options);
    auto events = host.events([] { has_event = true; });
    await(has_event);
    assert(events.next());

    errors_and_outcomes(host);
    tasks(host);
    checked_work(host);
    streams(host, 2);
    streams(host, 3);
    auto lease = host.lease();
    const auto kept = lease.gpu().keep();
    assert(kept.gpu() == lease.gpu() && !kept.gpu().is_lost());
    buffers(lease.gpu());
    types(lease.gpu());
    images(lease.gpu());
    lease.gpu().build(KERNELS).kernel("say").launch_async(1).wait();
    await(is_logged);
    await(is_printed);
#ifndef _WIN32
    lease = {};
    fork_while_another_thread_logs(host);
#endif

    host.set_acceleration(false);
    const auto state = host.state();
    assert(has(state->own_settings, "enabled = false") && !*state->settings_file);
}
