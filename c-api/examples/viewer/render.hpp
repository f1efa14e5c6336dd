// Renders one band of the picture, on a device or in software. This part does not use Qt.

#ifndef VIEWER_RENDER_HPP
#define VIEWER_RENDER_HPP

#include <gpuhost.hpp>

constexpr int PICTURE_WIDTH = 720;
constexpr int PICTURE_HEIGHT = 480;
constexpr int BAND_HEIGHT = 30;

// Pixels as 0xffRRGGBB.
using Pixels = std::vector<std::uint32_t>;

// Renders the band that starts at row `top`.
Pixels band_on_device(gpuhost::Gpu gpu, int top);

// Renders the same band in software. Throws GPUHOST_CANCELLED once `cancel` is set.
Pixels band_in_software(int top, const gpuhost::Cancel &cancel);

#endif
