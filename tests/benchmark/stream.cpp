// The benchmark's pinned stream through gpuhost.hpp. It prints the seconds that a frame takes in each run.
//
// usage: stream-cpp DEVICE SOURCE ROUNDS FRAMES RESULT_FOR_ONE

#include <chrono>
#include <gpuhost.hpp>
#include <iostream>

int main(int count, char **words) {
    if (count != 6) return 2;
    const size_t pixels = 3840 * 2160, frames = std::stoul(words[4]);
    const auto rounds = static_cast<std::uint32_t>(std::stoul(words[3]));
    const auto expected = std::stoul(words[5]);

    gpuhost::Host host("gpuhost");
    gpuhost::Request request;
    request.device = words[1];
    gpuhost::StreamWork<std::uint32_t, std::uint32_t> work;
    work.on_device = [&](gpuhost::Gpu gpu, const auto &from, const auto &to) {
        gpu.build(words[2]).kernel("mix_values").launch(pixels, from, to, rounds);
    };
    work.in_software = [](auto, auto, auto) { throw std::logic_error("the benchmark names its device"); };
    auto stream = host.stream(request, work);

    for (int run = 0; run <= 7; run++) {
        const auto start = std::chrono::steady_clock::now();
        for (size_t frame = 0; frame < frames + work.depth; frame++) {
            if (frame >= work.depth && stream.pop().value()[0] != expected) return 1;
            if (frame < frames) stream.push_with(pixels, pixels, [](std::uint32_t *values, size_t) { values[0] = 1; });
        }
        const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        // The first run warms up.
        if (run > 0) std::cout << time.count() / static_cast<double>(frames) << '\n';
    }
}
