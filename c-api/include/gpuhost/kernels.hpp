// Sources, programs, and launching their kernels.

#ifndef GPUHOST_KERNELS_HPP
#define GPUHOST_KERNELS_HPP

#include "memory.hpp"

namespace gpuhost {

// What a program is built from: any of a text, files and headers, with the compiler's options.
struct Source {
    // Calls `use` with the same as gpuhost.h takes it.
    template <class Use> auto as_c(Use use) const {
        std::vector<const char *> file_list, header_list;
        for (const auto &file : files) file_list.push_back(file.c_str());
        for (const auto &[name, contents] : headers) header_list.insert(header_list.end(), {name.c_str(), contents.c_str()});
        file_list.push_back(nullptr);
        header_list.push_back(nullptr);
        const char *main_text = text.empty() && !files.empty() ? nullptr : text.c_str();
        const gpuhost_source source{sizeof source, main_text, file_list.data(), header_list.data(), options.c_str(), nullptr, 0};
        return use(source);
    }

    std::string text, options;
    std::vector<std::string> files;
    // By the names that `#include` finds.
    std::map<std::string, std::string> headers;
};

// The work-items of a launch, in one to three dimensions.
struct Grid : gpuhost_grid {
    template <class... Sizes, class = std::enable_if_t<(std::is_integral_v<Sizes> && ...)>>
    Grid(Sizes... sizes) : gpuhost_grid{sizeof...(sizes), {static_cast<size_t>(sizes)...}, {}, {}} {}

    Grid &in_groups(size_t x, size_t y = 0, size_t z = 0) { return set(local, x, y, z); }
    // Sets the ids of the first item.
    Grid &from(size_t x, size_t y = 0, size_t z = 0) { return set(offset, x, y, z); }

    // Rounds it up to whole work-groups of a good size. The kernel must skip the extra items.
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

// Local memory for this many values, as an argument.
template <class T> struct Local {
    size_t count;
};

// A sampler with flags of gpuhost.h, as an argument.
struct Sampler {
    std::uint32_t flags = 0;
};

// A launch takes buffers, images, volumes, `Local`, `Sampler`, `nullptr` and values. No value is converted.
class Kernel : public Handle<gpuhost_kernel, gpuhost_kernel_free> {
public:
    using Handle::Handle;

    template <class... Arguments> void launch(const Grid &grid, const Arguments &...given) const {
        check(start(grid, 0, nullptr, as_buffer_if_pinned(given)...));
    }

    // The same, with a task that ends with the launch.
    template <class... Arguments> Task<void> launch_async(const Grid &grid, const Arguments &...given) const {
        return start_task<void>(detail::wait_for, grid, 0, given...);
    }

    // The same, and the task gives how many seconds it ran by the device's clock.
    template <class... Arguments> Task<double> launch_timed(const Grid &grid, const Arguments &...given) const {
        auto seconds = [](gpuhost_task *task) { return detail::told<double>(gpuhost_task_seconds, task); };
        return start_task<double>(seconds, grid, GPUHOST_LAUNCH_TIMED, given...);
    }

    // Such as GPUHOST_WORK_GROUP_MULTIPLE, or one of OpenCL's own codes.
    std::uint64_t property(gpuhost_property which) const { return detail::told<std::uint64_t>(gpuhost_kernel_property, get(), which); }

private:
    template <class T, class Take, class... Arguments>
    Task<T> start_task(Take take, const Grid &grid, std::uint32_t flags, const Arguments &...given) const {
        auto begin = [&](gpuhost_task **task) { return start(grid, flags, task, as_buffer_if_pinned(given)...); };
        return {take, +[](decltype(begin) *call, gpuhost_task **task) { return (*call)(task); }, &begin};
    }

    template <class... Arguments>
    gpuhost_status start(const Grid &grid, std::uint32_t flags, gpuhost_task **task, const Arguments &...given) const {
        const gpuhost_argument arguments[] = {argument(given)..., {}};
        return gpuhost_launch_with(get(), &grid, arguments, sizeof...(given), flags | grid.flags, task);
    }

    template <class T> static const T &as_buffer_if_pinned(const T &given) { return given; }
    template <class T> static Buffer<T> as_buffer_if_pinned(const Pinned<T> &given) { return given.buffer(); }

    template <class T> static gpuhost_argument argument(const T &value) { return {GPUHOST_VALUE, detail::type_of<T>(), &value, sizeof value}; }
    template <class T> static gpuhost_argument argument(const Buffer<T> &buffer) { return {GPUHOST_BUFFER, 0, buffer.get(), 0}; }
    template <class T> static gpuhost_argument argument(const Local<T> &local) { return {GPUHOST_LOCAL, 0, nullptr, detail::bytes<T>(local.count)}; }
    static gpuhost_argument argument(std::nullptr_t) { return {GPUHOST_NULL, 0, nullptr, 0}; }
    static gpuhost_argument argument(const Image &image) { return {GPUHOST_IMAGE, 0, image.get(), 0}; }
    static gpuhost_argument argument(const Volume &volume) { return {GPUHOST_VOLUME, 0, volume.get(), 0}; }
    static gpuhost_argument argument(Sampler sampler) { return {GPUHOST_SAMPLER, sampler.flags, nullptr, 0}; }
};

class Program : public Handle<gpuhost_program, gpuhost_program_free> {
public:
    using Handle::Handle;

    Kernel kernel(const char *name) const { return Kernel(gpuhost_kernel_new, get(), name); }
    Kernel kernel(const std::string &name) const { return kernel(name.c_str()); }
    // The compiler's warnings.
    std::string log() const { return get() ? gpuhost_program_log(get()) : ""; }
    bool was_cached() const { return gpuhost_program_was_cached(get()); }
};

}  // namespace gpuhost

#endif
