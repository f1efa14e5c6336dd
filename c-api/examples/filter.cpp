// Blurs a grey picture on the device that the user picks from a menu.
//
// usage: filter IN.pgm OUT.pgm

#include <algorithm>
#include <fstream>
#include <gpuhost.hpp>
#include <iostream>

struct Picture {
    int width = 0, height = 0;
    std::vector<std::uint8_t> pixels;
};

static const char *const BLUR = R"(
kernel void blur(global const uchar *from, global uchar *to, int width, int height, int radius) {
    int x = get_global_id(0), y = get_global_id(1), sum = 0, side = 2 * radius + 1;
    for (int down = -radius; down <= radius; down++)
        for (int right = -radius; right <= radius; right++)
            sum += from[clamp(y + down, 0, height - 1) * width + clamp(x + right, 0, width - 1)];
    to[y * width + x] = sum / (side * side);
})";
static const int RADIUS = 2;

static void blur_on_device(gpuhost::Gpu gpu, const Picture &from, Picture &to) {
    auto input = gpu.upload(from.pixels), output = gpu.buffer<std::uint8_t>(from.pixels.size());
    gpuhost::Grid grid(from.width, from.height);
    gpu.build(BLUR).kernel("blur").launch(grid, input, output, from.width, from.height, RADIUS);
    to.pixels = output.download();
}

static void blur_in_software(const Picture &from, Picture &to) {
    for (int y = 0; y < from.height; y++)
        for (int x = 0; x < from.width; x++) {
            int sum = 0, side = 2 * RADIUS + 1;
            for (int down = -RADIUS; down <= RADIUS; down++)
                for (int right = -RADIUS; right <= RADIUS; right++)
                    sum += from.pixels[std::clamp(y + down, 0, from.height - 1) * from.width +
                                       std::clamp(x + right, 0, from.width - 1)];
            to.pixels[y * from.width + x] = std::uint8_t(sum / (side * side));
        }
}

// The choice is saved, and an empty answer keeps the last.
static void choose_device(const gpuhost::Host &host) {
    auto state = host.state();
    auto devices = gpuhost::each(state->devices);
    std::cout << "0: automatic\n";
    for (size_t i = 0; i < devices.size(); i++) {
        std::cout << i + 1 << ": " << devices[i]->name << (devices[i]->is_selected ? " (in use)" : "");
        if (devices[i]->reason) std::cout << ", which cannot be used: " << devices[i]->reason->message;
        std::cout << '\n';
    }
    std::string answer;
    std::cout << "Device? " << std::flush;
    if (!std::getline(std::cin, answer) || answer.empty()) return;
    size_t number = answer.size() < 4 && answer.find_first_not_of("0123456789") == answer.npos ? std::stoul(answer) : SIZE_MAX;
    if (number > devices.size()) throw std::runtime_error("the menu has no " + answer);
    host.choose_device(number ? devices[number - 1]->id : nullptr);
}

static Picture load(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    Picture picture;
    std::string magic, comment;
    int white = 0;
    file >> magic;
    for (int *number : {&picture.width, &picture.height, &white}) {
        while ((file >> std::ws).peek() == '#') std::getline(file, comment);
        file >> *number;
    }
    auto is_side = [](int side) { return side > 0 && side <= 1 << 15; };
    if (magic == "P5" && white == 255 && is_side(picture.width) && is_side(picture.height)) {
        picture.pixels.resize(size_t(picture.width) * picture.height);
        if (file.ignore().read(reinterpret_cast<char *>(picture.pixels.data()), picture.pixels.size())) return picture;
    }
    throw std::runtime_error(path + " is no binary PGM file of 8 bits");
}

static void save(const Picture &picture, const std::string &path) {
    std::ofstream file(path, std::ios::binary);
    file << "P5\n" << picture.width << ' ' << picture.height << "\n255\n";
    file.write(reinterpret_cast<const char *>(picture.pixels.data()), picture.pixels.size());
    if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

int main(int count, char **words) try {
    if (count != 3) throw std::runtime_error("usage: filter IN.pgm OUT.pgm");
    Picture from = load(words[1]), to = from;
    gpuhost::Host host("filter");
    choose_device(host);
    auto ran = host.run({"blur", from.pixels.size()},
        [&](gpuhost::Gpu gpu) { blur_on_device(gpu, from, to); },
        [&] { blur_in_software(from, to); });
    save(to, words[2]);
    std::cout << "blurred on " << ran->device << '\n';
    if (ran->fell_back) std::cout << "fell back: " << ran->fell_back->message << '\n';
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
