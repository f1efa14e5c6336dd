// What gpuhost.hpp adds: exceptions both ways, types, and handles that free themselves. It needs a device.

#include <array>
#include <cassert>
#include <gpuhost.hpp>

struct Mine {};

template <class Thrown, class Body> Thrown thrown_by(Body body) {
    try {
        body();
    } catch (const Thrown &thrown) {
        return thrown;
    }
    std::abort();
}

int main() {
    gpuhost::Host host("wrapper");
    thrown_by<Mine>([&] { host.run({}, [](gpuhost::Gpu) { throw Mine{}; }, [] { std::abort(); }); });
    thrown_by<Mine>([&] { host.run({}, [](gpuhost::Gpu gpu) { gpu.build("oops"); }, [] { throw Mine{}; }); });
    auto ran = host.run({}, [](gpuhost::Gpu gpu) { gpu.build("oops"); }, [] {});
    assert(ran->fell_back->status == GPUHOST_BUILD_FAILED && ran->fell_back->log);

    auto cancelled = [&] { host.run({}, [](gpuhost::Gpu) { gpuhost::check(GPUHOST_CANCELLED); }, [] { std::abort(); }); };
    assert(thrown_by<gpuhost::Error>(cancelled).status == GPUHOST_CANCELLED);
    struct Refused : gpuhost::Error { using Error::Error; };
    thrown_by<Refused>([&] { host.run({}, [](gpuhost::Gpu) { throw Refused(GPUHOST_INVALID, "no"); }, [] {}); });
    gpuhost::Cancel cancel;
    gpuhost::Request request;
    request.cancel = cancel.get();
    cancel.now();
    assert(thrown_by<gpuhost::Error>([&] { host.lease(request); }).status == GPUHOST_CANCELLED);

    auto lease = host.lease();
    auto gpu = lease.gpu();
    auto fill = gpu.build(R"(kernel void fill(global long *to, int2 by, ushort plus, local int *l, global int *none) {
        size_t x = get_global_id(0), y = get_global_id(1);
        to[2 * y + x] = x * by.x + y * by.y + plus + (none != 0);
    })").kernel("fill");
    auto numbers = gpu.buffer<std::int64_t>(4);
    const std::array<int, 2> by{10, 100};
    fill.launch(gpuhost::Grid(2, 2).in_groups(1, 2), numbers, by, std::uint16_t{1}, gpuhost::Local<int>{4}, nullptr);
    fill.launch(gpuhost::Grid(2, 0), numbers, by, std::uint16_t{7}, gpuhost::Local<int>{4}, nullptr);
    assert((numbers.download_async().wait() == std::vector<std::int64_t>{1, 11, 101, 111}));
    auto misread = [&] { fill.launch(1, gpu.buffer<double>(4), by, std::uint16_t{1}, gpuhost::Local<int>{4}, nullptr); };
    assert(thrown_by<gpuhost::Error>(misread).status == GPUHOST_INVALID);
    enum Count { THREE = 3 };
    auto set = gpu.build("kernel void set(global float *to, float value) { *to = value; }").kernel("set");
    assert(thrown_by<gpuhost::Error>([&] { set.launch(1, gpu.buffer<float>(1), THREE); }).status == GPUHOST_INVALID);
    assert(thrown_by<gpuhost::Error>([&] { set.launch(1, gpuhost::Buffer<float>(), 3.0f); }).status == GPUHOST_INVALID);
    assert(gpuhost_context_equals(gpu.keep().get(), gpu.get()));
    assert(thrown_by<gpuhost::Error>([&] { gpu.buffer<double>(SIZE_MAX / 4); }).status == GPUHOST_OUT_OF_MEMORY);

    std::array<std::uint8_t, 8> pixels{1, 2, 3, 4, 5, 6, 7, 8}, copy{};
    auto image = gpu.image(GPUHOST_RGBA, GPUHOST_CHANNEL_UNORM8, 2, 1);
    image.write(pixels);
    image.read(copy);
    assert(copy == pixels && image.download_async<std::uint8_t>(8).wait()[7] == 8);
}
