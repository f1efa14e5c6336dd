// Memory on a device: buffers, pinned buffers, images and volumes.

#ifndef GPUHOST_MEMORY_HPP
#define GPUHOST_MEMORY_HPP

#include <array>
#include <complex>

#include "handles.hpp"

namespace gpuhost {

namespace detail {

// The type of the numbers that a vector, an array or a complex number is made of. It is void for
// any other type.
template <class T, class = void>
struct ComponentOf {
    using type = void;
};

// OpenCL's vectors, such as `cl_float4`, are unions with an array named `s`.
template <class T>
struct ComponentOf<T, std::enable_if_t<std::is_union_v<T> && std::is_array_v<decltype(T::s)>>> {
    using type = std::remove_all_extents_t<decltype(T::s)>;
};

template <class T, size_t N>
struct ComponentOf<T[N]> {
    using type = T;
};

template <class T, size_t N>
struct ComponentOf<std::array<T, N>> {
    using type = T;
};

template <class T>
struct ComponentOf<std::complex<T>> {
    using type = T;
};

// The constant that describes `T` to the library, which checks it against a kernel's parameter.
template <class T>
constexpr gpuhost_type type_of() {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>,
                  "a device takes plain values and buffers");
    using Component = std::remove_cv_t<typename ComponentOf<T>::type>;
    if constexpr (std::is_enum_v<T>) {
        return type_of<std::underlying_type_t<T>>();
    } else if constexpr (!std::is_void_v<Component> && !std::is_pointer_v<Component>) {
        // `T` is a vector, an array or a complex number, and `Component` is the type of its parts.
        return GPUHOST_MADE_OF | type_of<Component>();
    } else if constexpr (std::is_same_v<T, float>) {
        return GPUHOST_F32;
    } else if constexpr (std::is_same_v<T, double>) {
        return GPUHOST_F64;
    } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
        // OpenCL's `char` is always signed, even where the C++ compiler's is not.
        constexpr bool is_signed = std::is_signed_v<T> || std::is_same_v<T, char>;
        if (sizeof(T) == 1) {
            return is_signed ? GPUHOST_I8 : GPUHOST_U8;
        }
        if (sizeof(T) == 2) {
            return is_signed ? GPUHOST_I16 : GPUHOST_U16;
        }
        if (sizeof(T) == 4) {
            return is_signed ? GPUHOST_I32 : GPUHOST_U32;
        }
        return is_signed ? GPUHOST_I64 : GPUHOST_U64;
    } else {
        return GPUHOST_BYTES;
    }
}

// Wraps `fill(T *values, size_t count)` in a C callback, and passes that to `call(callback, user)`,
// which returns a status. An exception from `fill` is thrown again after `call` has returned.
template <class T, class Fill, class Call>
void with_fill_callback(Fill &fill, Call call) {
    ExceptionCarrier exceptions;
    // A lambda that captures cannot be a C callback. So `callback` captures nothing, and gets
    // `body` as its `user`.
    auto body = [&](void *data, size_t size) {
        return exceptions.capture([&] { fill(static_cast<T *>(data), size / sizeof(T)); });
    };
    const gpuhost_fill_fn callback = [](void *data, size_t size, void *user) {
        return (*static_cast<decltype(body) *>(user))(data, size);
    };
    exceptions.rethrow_from([&] { check(call(callback, &body)); });
}

}  // namespace detail

// A read-only view of values that the library owns.
template <class T>
struct Span {
    const T *data() const { return first; }

    size_t size() const { return count; }

    const T *begin() const { return first; }

    const T *end() const { return first + count; }

    const T &operator[](size_t index) const { return first[index]; }

    const T *first = nullptr;
    size_t count = 0;
};

// A read that goes on while you do something else.
template <class T>
class Download : public detail::HandleWithWake<gpuhost_download, gpuhost_download_free> {
public:
    Download() = default;

    // Starts to read `length` values at `offset` in a buffer.
    Download(const gpuhost_buffer *buffer, size_t length, size_t offset = 0)
        : HandleWithWake(gpuhost_buffer_download, buffer, detail::byte_size<T>(offset),
                         detail::byte_size<T>(length)),
          count(length) {}

    // Starts to read a whole image, whose pixels must amount to `length` values.
    Download(const gpuhost_image *image, size_t length)
        : HandleWithWake(gpuhost_image_download, image), count(length) {}

    bool is_done() const { return gpuhost_download_is_done(get()); }

    // Calls `callback` when the download is done, unless the download is destroyed first.
    void when_done(Wake callback) {
        set_wake(std::move(callback), [&](auto function, void *user) {
            check(gpuhost_download_when_done(get(), function, user));
        });
    }

    // Waits for the download, and returns its values.
    std::vector<T> wait() {
        std::vector<T> values(count);
        check(gpuhost_download_wait(get(), values.data(), count * sizeof(T)));
        return values;
    }

private:
    size_t count = 0;
};

// Values on a device. Its offsets and lengths count values, not bytes.
template <class T>
class Buffer : public Handle<gpuhost_buffer, gpuhost_buffer_free> {
public:
    Buffer() = default;

    // Makes a buffer of `length` values: a copy of `data`, or zeroes if that is null.
    Buffer(const gpuhost_context *gpu, const T *data, size_t length)
        : Handle(gpuhost_buffer_new, gpu, detail::type_of<T>(), data,
                 detail::byte_size<T>(length)) {}

    explicit Buffer(Handle &&owner) : Handle(std::move(owner)) {}

    // Makes another handle on a buffer's memory, as values of this type.
    static Buffer of(const gpuhost_buffer *buffer) {
        return Buffer(Handle(gpuhost_buffer_cast, buffer, detail::type_of<T>()));
    }

    size_t size() const { return gpuhost_buffer_size(get()) / sizeof(T); }

    // The same memory, with its bits read as another type.
    template <class U>
    Buffer<U> cast() const {
        return Buffer<U>::of(get());
    }

    // A handle on a part of the buffer. The offset in bytes must be a multiple of the device's
    // GPUHOST_VIEW_ALIGNMENT property.
    Buffer view(size_t offset, size_t length) const {
        return Buffer(Handle(gpuhost_buffer_view, get(), byte_size(offset), byte_size(length)));
    }

    void write(size_t offset, const T *data, size_t length) const {
        check(gpuhost_buffer_write(get(), byte_size(offset), data, byte_size(length)));
    }

    void read(size_t offset, T *data, size_t length) const {
        check(gpuhost_buffer_read(get(), byte_size(offset), data, byte_size(length)));
    }

    void fill(const T &value) const { fill(0, size(), value); }

    void fill(size_t offset, size_t length, const T &value) const {
        check(
            gpuhost_buffer_fill(get(), byte_size(offset), byte_size(length), &value, sizeof value));
    }

    void copy_from(size_t offset, const Buffer &source, size_t source_offset, size_t length) const {
        check(gpuhost_buffer_copy(get(), byte_size(offset), source.get(), byte_size(source_offset),
                                  byte_size(length)));
    }

    // Waits for the commands that write to the buffer, and returns all of its values.
    std::vector<T> download() const {
        std::vector<T> values(size());
        read(0, values.data(), values.size());
        return values;
    }

    Download<T> download_async() const { return {get(), size()}; }

    Download<T> download_async(size_t offset, size_t length) const {
        return {get(), length, offset};
    }

    // Treats the buffer as rows of `width` values, and copies `values` into a rectangle of them.
    // The rows of `values` have no padding.
    template <class Values>
    void write_area(gpuhost_area area, size_t width, const Values &values) const {
        static_assert(std::is_same_v<std::decay_t<decltype(*std::data(values))>, T>,
                      "the values have another type");
        area = in_bytes(area);
        check(gpuhost_buffer_write_area(get(), &area, byte_size(width), std::data(values),
                                        detail::bytes_of(values)));
    }

    // Treats the buffer as rows of `width` values, and returns a rectangle of them, without
    // padding.
    std::vector<T> download_area(gpuhost_area area, size_t width) const {
        std::vector<T> values(area.width * area.height);
        area = in_bytes(area);
        check(gpuhost_buffer_read_area(get(), &area, byte_size(width), values.data(),
                                       detail::bytes_of(values)));
        return values;
    }

    // Copies a rectangle of `source`, whose rows have `source_width` values, to column `x` of row
    // `y` of this buffer, whose rows have `width` values.
    void copy_area_from(size_t x, size_t y, size_t width, const Buffer &source, gpuhost_area area,
                        size_t source_width) const {
        area = in_bytes(area);
        check(gpuhost_buffer_copy_area(get(), byte_size(x), y, byte_size(width), source.get(),
                                       &area, byte_size(source_width)));
    }

private:
    static size_t byte_size(size_t length) { return detail::byte_size<T>(length); }

    // The library counts an area's columns in bytes, and this class counts them in values.
    static gpuhost_area in_bytes(const gpuhost_area &area) {
        return {byte_size(area.x), area.y, byte_size(area.width), area.height};
    }
};

// A buffer that you fill and read in place, with no copy by the CPU. A kernel takes it as it does a
// `Buffer`.
template <class T>
class Pinned : public Handle<gpuhost_pinned, gpuhost_pinned_free> {
public:
    Pinned() = default;

    Pinned(const gpuhost_context *gpu, size_t length, bool is_shared)
        : Handle(gpuhost_pinned_new, gpu, detail::type_of<T>(), detail::byte_size<T>(length),
                 is_shared),
          count(length) {}

    size_t size() const { return count; }

    // Makes a `Buffer` handle on the same memory. A shared pinned buffer cannot be filled or read
    // while that handle lives.
    Buffer<T> buffer() const {
        return Buffer<T>(Handle<gpuhost_buffer, gpuhost_buffer_free>(gpuhost_pinned_buffer, get()));
    }

    // Calls `fill(T *values, size_t count)` to write the values in place, and queues their transfer
    // to the device.
    template <class Fill>
    void fill_with(Fill fill) {
        detail::with_fill_callback<T>(fill, [&](auto callback, void *user) {
            return gpuhost_pinned_fill(get(), callback, user);
        });
    }

    // Waits for the commands that write to the buffer, and returns what the device then holds. The
    // span stays valid until the next call on this buffer.
    Span<T> read() {
        return span_at(detail::call_for_value<const void *>(gpuhost_pinned_read, get()));
    }

    // Starts the transfer from the device. Once that is done, `fetched` does not wait, except
    // that shared memory waits for any later commands that write to it.
    Task<void> fetch() { return {detail::wait_for, gpuhost_pinned_fetch, get()}; }

    // The values that the last `fetch` transferred.
    Span<T> fetched() {
        return span_at(detail::call_for_value<const void *>(gpuhost_pinned_fetched, get()));
    }

private:
    Span<T> span_at(const void *data) const { return {static_cast<const T *>(data), count}; }

    size_t count = 0;
};

// A two-dimensional image on a device. Pixels can be written from, and read into, any contiguous
// container. Without an area, a function works on the whole image.
class Image : public Handle<gpuhost_image, gpuhost_image_free> {
public:
    using Handle::Handle;

    // The rows of `pixels` start `row_pitch` bytes apart, here and in `read`. 0 means that they
    // have no padding.
    template <class Pixels>
    void write(const Pixels &pixels, const gpuhost_area *area = nullptr,
               size_t row_pitch = 0) const {
        check(gpuhost_image_write(get(), area, std::data(pixels), detail::bytes_of(pixels),
                                  row_pitch));
    }

    template <class Pixels>
    void read(Pixels &pixels, const gpuhost_area *area = nullptr, size_t row_pitch = 0) const {
        check(gpuhost_image_read(get(), area, std::data(pixels), detail::bytes_of(pixels),
                                 row_pitch));
    }

    // Starts to read the whole image, whose pixels must amount to `count` values of `T`.
    template <class T>
    Download<T> download_async(size_t count) const {
        return {get(), count};
    }

    void copy_from(size_t x, size_t y, const Image &source,
                   const gpuhost_area *area = nullptr) const {
        check(gpuhost_image_copy(get(), x, y, source.get(), area));
    }

    template <class T>
    void copy_from_buffer(const Buffer<T> &source, size_t offset = 0,
                          const gpuhost_area *area = nullptr) const {
        check(gpuhost_image_copy_from_buffer(get(), area, source.get(),
                                             detail::byte_size<T>(offset)));
    }

    template <class T>
    void copy_to_buffer(const Buffer<T> &target, size_t offset = 0,
                        const gpuhost_area *area = nullptr) const {
        check(
            gpuhost_image_copy_to_buffer(get(), area, target.get(), detail::byte_size<T>(offset)));
    }
};

// A three-dimensional image, or an array of two-dimensional ones. Without a part, a function works
// on the whole volume.
class Volume : public Handle<gpuhost_volume, gpuhost_volume_free> {
public:
    using Handle::Handle;

    template <class Pixels>
    void write(const Pixels &pixels, const gpuhost_box *part = nullptr) const {
        check(gpuhost_volume_write(get(), part, std::data(pixels), detail::bytes_of(pixels)));
    }

    template <class Pixels>
    void read(Pixels &pixels) const {
        check(gpuhost_volume_read(get(), std::data(pixels), detail::bytes_of(pixels)));
    }

    template <class T>
    void copy_from_buffer(const Buffer<T> &source, size_t offset = 0,
                          const gpuhost_box *part = nullptr) const {
        check(gpuhost_volume_copy_from_buffer(get(), part, source.get(),
                                              detail::byte_size<T>(offset)));
    }

    template <class T>
    void copy_to_buffer(const Buffer<T> &target, size_t offset = 0,
                        const gpuhost_box *part = nullptr) const {
        check(
            gpuhost_volume_copy_to_buffer(get(), part, target.get(), detail::byte_size<T>(offset)));
    }
};

}  // namespace gpuhost

#endif
