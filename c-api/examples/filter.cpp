// Blurs a grey picture on the device that the user picks from a menu.
//
// usage: filter IN.pgm OUT.pgm

#include <algorithm>
#include <fstream>
#include <gpuhost.hpp>
#include <iostream>

struct Picture {
    int width = 0;
    int height = 0;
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

// The only value of white that the PGM files here may have, which means 8 bits for each pixel.
static const int WHITE = 255;
static const int LONGEST_SIDE = 1 << 15;

static void blur_on_device(gpuhost::Gpu gpu, const Picture &from, Picture &to) {
    auto input = gpu.upload(from.pixels);
    auto output = gpu.buffer<std::uint8_t>(from.pixels.size());
    auto kernel = gpu.build(BLUR).kernel("blur");

    gpuhost::Grid grid(from.width, from.height);
    kernel.launch(grid, input, output, from.width, from.height, RADIUS);
    to.pixels = output.download();
}

// The average of the square around a pixel, as the kernel computes it.
static std::uint8_t blurred_pixel(const Picture &picture, int x, int y) {
    int sum = 0;
    for (int down = -RADIUS; down <= RADIUS; down++) {
        for (int right = -RADIUS; right <= RADIUS; right++) {
            const int row = std::clamp(y + down, 0, picture.height - 1);
            const int column = std::clamp(x + right, 0, picture.width - 1);
            sum += picture.pixels[row * picture.width + column];
        }
    }

    const int side = 2 * RADIUS + 1;
    return std::uint8_t(sum / (side * side));
}

static void blur_in_software(const Picture &from, Picture &to) {
    for (int y = 0; y < from.height; y++) {
        for (int x = 0; x < from.width; x++) {
            to.pixels[y * from.width + x] = blurred_pixel(from, x, y);
        }
    }
}

static void print_menu(const std::vector<const gpuhost_device *> &devices) {
    std::cout << "0: automatic\n";
    for (size_t index = 0; index < devices.size(); index++) {
        const gpuhost_device &device = *devices[index];
        std::cout << index + 1 << ": " << device.name;
        if (device.is_selected) {
            std::cout << " (in use)";
        }
        if (device.reason) {
            std::cout << ", which cannot be used: " << device.reason->message;
        }
        std::cout << '\n';
    }
}

// Returns the number that the user has typed, or throws unless it is between 0 and `largest`.
static size_t parse_menu_number(const std::string &answer, size_t largest) {
    const size_t max_digits = 3;
    const bool is_all_digits = answer.find_first_not_of("0123456789") == std::string::npos;
    if (is_all_digits && answer.size() <= max_digits) {
        const size_t number = std::stoul(answer);
        if (number <= largest) {
            return number;
        }
    }
    throw std::runtime_error("the menu has no " + answer);
}

// Asks the user for a device. gpuhost saves the choice, so an empty answer keeps the last one.
static void choose_device(const gpuhost::Host &host) {
    auto state = host.state();
    auto devices = gpuhost::each(state->devices);
    print_menu(devices);

    std::string answer;
    std::cout << "Device? " << std::flush;
    if (!std::getline(std::cin, answer) || answer.empty()) {
        return;
    }

    const size_t number = parse_menu_number(answer, devices.size());
    if (number == 0) {
        host.choose_device(nullptr);  // Automatic.
    } else {
        host.choose_device(devices[number - 1]->id);
    }
}

// Reads the next number of a PGM header, skipping any comments before it. Returns 0 if there is
// none.
static int read_header_number(std::istream &file) {
    file >> std::ws;
    while (file.peek() == '#') {
        std::string comment;
        std::getline(file, comment);
        file >> std::ws;
    }

    int number = 0;
    file >> number;
    return number;
}

static bool is_valid_side(int side) { return side > 0 && side <= LONGEST_SIDE; }

static Picture load(const std::string &path) {
    const std::string wrong_format = path + " is no binary PGM file of 8 bits";
    std::ifstream file(path, std::ios::binary);

    std::string magic;
    file >> magic;
    Picture picture;
    picture.width = read_header_number(file);
    picture.height = read_header_number(file);
    const int white = read_header_number(file);
    const bool has_valid_size = is_valid_side(picture.width) && is_valid_side(picture.height);
    if (magic != "P5" || white != WHITE || !has_valid_size) {
        throw std::runtime_error(wrong_format);
    }

    // One whitespace character separates the header from the pixels.
    file.ignore();
    picture.pixels.resize(size_t(picture.width) * picture.height);
    file.read(reinterpret_cast<char *>(picture.pixels.data()), picture.pixels.size());
    if (!file) {
        throw std::runtime_error(wrong_format);
    }
    return picture;
}

static void save(const Picture &picture, const std::string &path) {
    std::ofstream file(path, std::ios::binary);
    file << "P5\n" << picture.width << ' ' << picture.height << '\n' << WHITE << '\n';
    file.write(reinterpret_cast<const char *>(picture.pixels.data()), picture.pixels.size());
    if (!file.flush()) {
        throw std::runtime_error("cannot write " + path);
    }
}

static void blur_file(const std::string &input_path, const std::string &output_path) {
    const Picture from = load(input_path);
    Picture to = from;

    gpuhost::Host host("filter");
    choose_device(host);

    // Because the work has a name and a size, gpuhost learns where it is fastest.
    const gpuhost::Request request("blur", from.pixels.size());
    auto on_device = [&](gpuhost::Gpu gpu) { blur_on_device(gpu, from, to); };
    auto in_software = [&] { blur_in_software(from, to); };
    const gpuhost::Outcome outcome = host.run(request, on_device, in_software);

    save(to, output_path);
    std::cout << "blurred on " << outcome->device << '\n';
    if (outcome->fell_back) {
        std::cout << "fell back: " << outcome->fell_back->message << '\n';
    }
}

int main(int argc, char **argv) {
    try {
        if (argc != 3) {
            throw std::runtime_error("usage: filter IN.pgm OUT.pgm");
        }
        blur_file(argv[1], argv[2]);
        return 0;
    } catch (const std::exception &error) {
        std::cerr << "error: " << error.what() << '\n';
        return 1;
    }
}
