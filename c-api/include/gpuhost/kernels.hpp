// Sources, programs, and launching their kernels.

#ifndef GPUHOST_KERNELS_HPP
#define GPUHOST_KERNELS_HPP

#include "memory.hpp"

namespace gpuhost {

// What a program is built from: any of a text, files and headers, with the compiler's options.
struct Source {
    // Calls `use` with this source as a `gpuhost_source`, which is only valid during that call.
    template <class Use>
    auto as_c(Use use) const {
        std::vector<const char *> file_list;
        for (const auto &file : files) {
            file_list.push_back(file.c_str());
        }
        file_list.push_back(nullptr);

        std::vector<const char *> header_list;
        for (const auto &[name, contents] : headers) {
            header_list.push_back(name.c_str());
            header_list.push_back(contents.c_str());
        }
        header_list.push_back(nullptr);

        // The library takes null for no text, but needs either a text or files. So an empty text is
        // passed on only if there are no files.
        const bool has_only_files = text.empty() && !files.empty();
        gpuhost_source source{};
        source.size = sizeof source;
        source.text = has_only_files ? nullptr : text.c_str();
        source.files = file_list.data();
        source.headers = header_list.data();
        source.options = options.c_str();
        return use(std::as_const(source));
    }

    std::string text;
    std::string options;
    std::vector<std::string> files;
    // The text of each header, by the name under which `#include` finds it.
    std::map<std::string, std::string> headers;
};

// The work-items of a launch, in one to three dimensions.
struct Grid : gpuhost_grid {
    template <class... Sizes, class = std::enable_if_t<(std::is_integral_v<Sizes> && ...)>>
    Grid(Sizes... sizes)
        : gpuhost_grid{sizeof...(sizes), {static_cast<size_t>(sizes)...}, {}, {}} {}

    // Sets the size of a work-group.
    Grid &in_groups(size_t x, size_t y = 0, size_t z = 0) { return set(local, x, y, z); }

    // Sets the ids of the first item.
    Grid &from(size_t x, size_t y = 0, size_t z = 0) { return set(offset, x, y, z); }

    // Rounds the grid up to whole work-groups of a good size. The kernel must skip the extra items.
    Grid &padded() {
        flags |= GPUHOST_LAUNCH_PADDED;
        return *this;
    }

    std::uint32_t flags = 0;

private:
    Grid &set(size_t *sizes, size_t x, size_t y, size_t z) {
        sizes[0] = x;
        sizes[1] = y;
        sizes[2] = z;
        return *this;
    }
};

// A kernel argument: local memory for `count` values.
template <class T>
struct Local {
    size_t count;
};

// A kernel argument: a sampler with the GPUHOST_SAMPLE_ flags of gpuhost.h.
struct Sampler {
    std::uint32_t flags = 0;
};

// One kernel of a program. Its arguments can be buffers, images, volumes, `Local`, `Sampler`,
// `nullptr` and plain values. A value is never converted to the parameter's type.
class Kernel : public Handle<gpuhost_kernel, gpuhost_kernel_free> {
public:
    using Handle::Handle;

    // Queues a run of the kernel, and returns without waiting.
    template <class... Arguments>
    void launch(const Grid &grid, const Arguments &...given) const {
        check(start(grid, /*flags=*/0, /*task=*/nullptr, as_buffer_if_pinned(given)...));
    }

    // Like `launch`, but returns a task that is done when the launch is.
    template <class... Arguments>
    Task<void> launch_async(const Grid &grid, const Arguments &...given) const {
        return start_task<void>(detail::wait_for, grid, /*flags=*/0, given...);
    }

    // Like `launch_async`. The task's result is how many seconds the kernel ran, by the device's
    // clock.
    template <class... Arguments>
    Task<double> launch_timed(const Grid &grid, const Arguments &...given) const {
        auto seconds = [](gpuhost_task *task) {
            return detail::call_for_value<double>(gpuhost_task_seconds, task);
        };
        return start_task<double>(seconds, grid, GPUHOST_LAUNCH_TIMED, given...);
    }

    // A numeric property, such as GPUHOST_WORK_GROUP_MULTIPLE or one of OpenCL's own codes.
    std::uint64_t property(gpuhost_property which) const {
        return detail::call_for_value<std::uint64_t>(gpuhost_kernel_property, get(), which);
    }

private:
    // Queues a launch, and returns its task. `take` waits for that task and returns its result.
    template <class T, class Take, class... Arguments>
    Task<T> start_task(Take take, const Grid &grid, std::uint32_t flags,
                       const Arguments &...given) const {
        auto begin = [&](gpuhost_task **task) {
            return start(grid, flags, task, as_buffer_if_pinned(given)...);
        };
        // A task is started by a function pointer, which a lambda that captures cannot become. So
        // `begin` is passed as the argument of one that captures nothing.
        auto *call_begin =
            +[](decltype(begin) *call, gpuhost_task **task) { return (*call)(task); };
        return {take, call_begin, &begin};
    }

    // Describes each argument to the library, and queues the launch. Unless `task` is null, it is
    // set to a task that is done when the launch is.
    template <class... Arguments>
    gpuhost_status start(const Grid &grid, std::uint32_t flags, gpuhost_task **task,
                         const Arguments &...given) const {
        // The extra element is never read. It is there because an array cannot be empty.
        const gpuhost_argument arguments[] = {argument(given)..., {}};
        return gpuhost_launch_with(get(), &grid, arguments, sizeof...(given), flags | grid.flags,
                                   task);
    }

    // A pinned buffer is passed as a temporary `Buffer`, which lives until the launch is queued.
    template <class T>
    static const T &as_buffer_if_pinned(const T &given) {
        return given;
    }

    template <class T>
    static Buffer<T> as_buffer_if_pinned(const Pinned<T> &given) {
        return given.buffer();
    }

    // Each overload describes one kind of argument to the library.
    template <class T>
    static gpuhost_argument argument(const T &value) {
        return {GPUHOST_VALUE, detail::type_of<T>(), &value, sizeof value};
    }

    template <class T>
    static gpuhost_argument argument(const Buffer<T> &buffer) {
        return {GPUHOST_BUFFER, 0, buffer.get(), 0};
    }

    template <class T>
    static gpuhost_argument argument(const Local<T> &local) {
        return {GPUHOST_LOCAL, 0, nullptr, detail::byte_size<T>(local.count)};
    }

    static gpuhost_argument argument(std::nullptr_t) { return {GPUHOST_NULL, 0, nullptr, 0}; }

    static gpuhost_argument argument(const Image &image) {
        return {GPUHOST_IMAGE, 0, image.get(), 0};
    }

    static gpuhost_argument argument(const Volume &volume) {
        return {GPUHOST_VOLUME, 0, volume.get(), 0};
    }

    static gpuhost_argument argument(Sampler sampler) {
        return {GPUHOST_SAMPLER, sampler.flags, nullptr, 0};
    }
};

// Compiled kernels.
class Program : public Handle<gpuhost_program, gpuhost_program_free> {
public:
    using Handle::Handle;

    Kernel kernel(const char *name) const { return Kernel(gpuhost_kernel_new, get(), name); }

    Kernel kernel(const std::string &name) const { return kernel(name.c_str()); }

    // The compiler's warnings.
    std::string log() const { return get() ? gpuhost_program_log(get()) : ""; }

    // Whether the program came from the cache, so that nothing was compiled.
    bool was_cached() const { return gpuhost_program_was_cached(get()); }
};

}  // namespace gpuhost

#endif
