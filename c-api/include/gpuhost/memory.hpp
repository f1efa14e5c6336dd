// Buffers, pinned buffers, images and volumes.

#ifndef GPUHOST_MEMORY_HPP
#define GPUHOST_MEMORY_HPP

#include <array>
#include <complex>

#include "handles.hpp"

namespace gpuhost {

namespace detail {

// The numbers that a vector such as `cl_float4`, an array or a complex number is made of, or else void.
template <class T, class = void> struct PartOf { using type = void; };
template <class T> struct PartOf<T, std::enable_if_t<std::is_union_v<T> && std::is_array_v<decltype(T::s)>>> {
    using type = std::remove_all_extents_t<decltype(T::s)>;
};
template <class T, size_t N> struct PartOf<T[N]> { using type = T; };
template <class T, size_t N> struct PartOf<std::array<T, N>> { using type = T; };
template <class T> struct PartOf<std::complex<T>> { using type = T; };

template <class T> constexpr gpuhost_type type_of() {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>, "a device takes plain values and buffers");
    using Part = std::remove_cv_t<typename PartOf<T>::type>;
    if constexpr (std::is_enum_v<T>) {
        return type_of<std::underlying_type_t<T>>();
    } else if constexpr (!std::is_void_v<Part> && !std::is_pointer_v<Part>) {
        return GPUHOST_MADE_OF | type_of<Part>();
    } else if constexpr (std::is_same_v<T, float>) {
        return GPUHOST_F32;
    } else if constexpr (std::is_same_v<T, double>) {
        return GPUHOST_F64;
    } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
        constexpr bool is_signed = std::is_signed_v<T> || std::is_same_v<T, char>;
        if (sizeof(T) == 1) return is_signed ? GPUHOST_I8 : GPUHOST_U8;
        if (sizeof(T) == 2) return is_signed ? GPUHOST_I16 : GPUHOST_U16;
        if (sizeof(T) == 4) return is_signed ? GPUHOST_I32 : GPUHOST_U32;
        return is_signed ? GPUHOST_I64 : GPUHOST_U64;
    } else {
        return GPUHOST_BYTES;
    }
}

// Calls `give(function, user)` with a callback that has `fill(T *values, size_t count)` write the values.
template <class T, class Fill, class Give> void fill_through(Fill &fill, Give give) {
    std::exception_ptr thrown;
    auto body = [&](void *data, size_t size) {
        try {
            fill(static_cast<T *>(data), size / sizeof(T));
        } catch (...) {
            thrown = std::current_exception();
        }
    };
    const gpuhost_fill_fn callback = [](void *data, size_t size, void *user) { (*static_cast<decltype(body) *>(user))(data, size); };
    const gpuhost_status status = give(callback, &body);
    if (thrown) std::rethrow_exception(thrown);
    check(status);
}

}  // namespace detail

// Values that the library lends.
template <class T> struct Span {
    const T *data() const { return first; }
    size_t size() const { return count; }
    const T *begin() const { return first; }
    const T *end() const { return first + count; }
    const T &operator[](size_t at) const { return first[at]; }

    const T *first = nullptr;
    size_t count = 0;
};

// A read that goes on while you do something else.
template <class T> class Download : public detail::Waking<gpuhost_download, gpuhost_download_free> {
public:
    Download() = default;
    Download(const gpuhost_buffer *buffer, size_t n, size_t at = 0)
        : Waking(gpuhost_buffer_download, buffer, detail::bytes<T>(at), detail::bytes<T>(n)), count(n) {}
    Download(const gpuhost_image *image, size_t n) : Waking(gpuhost_image_download, image), count(n) {}

    bool is_done() const { return gpuhost_download_is_done(get()); }

    // Has `callback` called once it is done, unless this is destroyed first.
    void when_done(Wake callback) {
        set_wake(std::move(callback), [&](auto function, void *user) { check(gpuhost_download_when_done(get(), function, user)); });
    }

    std::vector<T> wait() {
        std::vector<T> values(count);
        check(gpuhost_download_wait(get(), values.data(), count * sizeof(T)));
        return values;
    }

private:
    size_t count = 0;
};

// Values on a device. Its positions and sizes count values.
template <class T> class Buffer : public Handle<gpuhost_buffer, gpuhost_buffer_free> {
public:
    Buffer() = default;
    Buffer(const gpuhost_context *gpu, const T *data, size_t n)
        : Handle(gpuhost_buffer_new, gpu, detail::type_of<T>(), data, detail::bytes<T>(n)) {}
    explicit Buffer(Handle &&owner) : Handle(std::move(owner)) {}

    // Another handle on a buffer's memory, as values of this type.
    static Buffer of(const gpuhost_buffer *buffer) { return Buffer(Handle(gpuhost_buffer_cast, buffer, detail::type_of<T>())); }

    size_t size() const { return gpuhost_buffer_size(get()) / sizeof(T); }

    // The same memory, with its bits read as another type.
    template <class U> Buffer<U> cast() const { return Buffer<U>::of(get()); }

    // A part of it. Its start in bytes must be a multiple of the device's GPUHOST_VIEW_ALIGNMENT.
    Buffer view(size_t at, size_t n) const { return Buffer(Handle(gpuhost_buffer_view, get(), bytes(at), bytes(n))); }

    void write(size_t at, const T *data, size_t n) const { check(gpuhost_buffer_write(get(), bytes(at), data, bytes(n))); }
    void read(size_t at, T *data, size_t n) const { check(gpuhost_buffer_read(get(), bytes(at), data, bytes(n))); }
    void fill(const T &value) const { fill(0, size(), value); }
    void fill(size_t at, size_t n, const T &value) const { check(gpuhost_buffer_fill(get(), bytes(at), bytes(n), &value, sizeof value)); }

    void copy_from(size_t at, const Buffer &source, size_t source_at, size_t n) const {
        check(gpuhost_buffer_copy(get(), bytes(at), source.get(), bytes(source_at), bytes(n)));
    }

    std::vector<T> download() const {
        std::vector<T> values(size());
        read(0, values.data(), values.size());
        return values;
    }
    Download<T> download_async() const { return {get(), size()}; }
    Download<T> download_async(size_t at, size_t n) const { return {get(), n, at}; }

    // These three take the buffer as rows of `width` values, and an area's own rows as unpadded.
    template <class Values> void write_area(gpuhost_area area, size_t width, const Values &values) const {
        static_assert(std::is_same_v<std::decay_t<decltype(*std::data(values))>, T>, "the values have another type");
        area = in_bytes(area);
        check(gpuhost_buffer_write_area(get(), &area, bytes(width), std::data(values), detail::bytes_of(values)));
    }

    std::vector<T> download_area(gpuhost_area area, size_t width) const {
        std::vector<T> values(area.width * area.height);
        area = in_bytes(area);
        check(gpuhost_buffer_read_area(get(), &area, bytes(width), values.data(), detail::bytes_of(values)));
        return values;
    }

    void copy_area_from(size_t x, size_t y, size_t width, const Buffer &source, gpuhost_area area, size_t source_width) const {
        area = in_bytes(area);
        check(gpuhost_buffer_copy_area(get(), bytes(x), y, bytes(width), source.get(), &area, bytes(source_width)));
    }

private:
    static size_t bytes(size_t n) { return detail::bytes<T>(n); }
    static gpuhost_area in_bytes(const gpuhost_area &area) { return {bytes(area.x), area.y, bytes(area.width), area.height}; }
};

// A buffer that you fill and read in place, with no copy by the CPU. A kernel takes it as it does a `Buffer`.
template <class T> class Pinned : public Handle<gpuhost_pinned, gpuhost_pinned_free> {
public:
    Pinned() = default;
    Pinned(const gpuhost_context *gpu, size_t n, bool is_shared)
        : Handle(gpuhost_pinned_new, gpu, detail::type_of<T>(), detail::bytes<T>(n), is_shared), count(n) {}

    size_t size() const { return count; }

    // A handle on it as a buffer. A shared one is not filled or read while that lives.
    Buffer<T> buffer() const { return Buffer<T>(Handle<gpuhost_buffer, gpuhost_buffer_free>(gpuhost_pinned_buffer, get())); }

    // Has `fill(T *values, size_t count)` write it, and queues its transfer to the device.
    template <class Fill> void fill_with(Fill fill) {
        detail::fill_through<T>(fill, [&](auto callback, void *user) { return gpuhost_pinned_fill(get(), callback, user); });
    }

    // What the device holds once the commands that write to it are done. It lasts until the next call.
    Span<T> read() { return lent(detail::told<const void *>(gpuhost_pinned_read, get())); }

    // Starts the transfer from the device. Once that is done, `fetched` does not wait.
    Task<void> fetch() { return {detail::wait_for, gpuhost_pinned_fetch, get()}; }
    Span<T> fetched() { return lent(detail::told<const void *>(gpuhost_pinned_fetched, get())); }

private:
    Span<T> lent(const void *data) const { return {static_cast<const T *>(data), count}; }

    size_t count = 0;
};

// A two-dimensional image on a device. Pixels come from and go to any contiguous container. With no area, a
// function takes all of the image.
class Image : public Handle<gpuhost_image, gpuhost_image_free> {
public:
    using Handle::Handle;

    template <class Pixels> void write(const Pixels &pixels, const gpuhost_area *area = nullptr, size_t row_pitch = 0) const {
        check(gpuhost_image_write(get(), area, std::data(pixels), detail::bytes_of(pixels), row_pitch));
    }
    template <class Pixels> void read(Pixels &pixels, const gpuhost_area *area = nullptr, size_t row_pitch = 0) const {
        check(gpuhost_image_read(get(), area, std::data(pixels), detail::bytes_of(pixels), row_pitch));
    }
    // Its pixels are `count` values.
    template <class T> Download<T> download_async(size_t count) const { return {get(), count}; }

    void copy_from(size_t x, size_t y, const Image &source, const gpuhost_area *area = nullptr) const {
        check(gpuhost_image_copy(get(), x, y, source.get(), area));
    }
    template <class T> void copy_from_buffer(const Buffer<T> &source, size_t at = 0, const gpuhost_area *area = nullptr) const {
        check(gpuhost_image_copy_from_buffer(get(), area, source.get(), detail::bytes<T>(at)));
    }
    template <class T> void copy_to_buffer(const Buffer<T> &target, size_t at = 0, const gpuhost_area *area = nullptr) const {
        check(gpuhost_image_copy_to_buffer(get(), area, target.get(), detail::bytes<T>(at)));
    }
};

// A three-dimensional image, or an array of two-dimensional ones. With no part, a function takes all of it.
class Volume : public Handle<gpuhost_volume, gpuhost_volume_free> {
public:
    using Handle::Handle;

    template <class Pixels> void write(const Pixels &pixels, const gpuhost_box *part = nullptr) const {
        check(gpuhost_volume_write(get(), part, std::data(pixels), detail::bytes_of(pixels)));
    }
    template <class Pixels> void read(Pixels &pixels) const {
        check(gpuhost_volume_read(get(), std::data(pixels), detail::bytes_of(pixels)));
    }
    template <class T> void copy_from_buffer(const Buffer<T> &source, size_t at = 0, const gpuhost_box *part = nullptr) const {
        check(gpuhost_volume_copy_from_buffer(get(), part, source.get(), detail::bytes<T>(at)));
    }
    template <class T> void copy_to_buffer(const Buffer<T> &target, size_t at = 0, const gpuhost_box *part = nullptr) const {
        check(gpuhost_volume_copy_to_buffer(get(), part, target.get(), detail::bytes<T>(at)));
    }
};

}  // namespace gpuhost

#endif
