// One band of the picture, on a device or in software. It knows nothing of Qt.

#ifndef VIEWER_RENDER_HPP
#define VIEWER_RENDER_HPP

#include <gpuhost.hpp>

constexpr int PICTURE_WIDTH = 720, PICTURE_HEIGHT = 480, BAND_HEIGHT = 30;

// Pixels as 0xffRRGGBB.
using Pixels = std::vector<std::uint32_t>;

Pixels band_on_device(gpuhost::Gpu gpu, int top);

// Throws GPUHOST_CANCELLED once `cancel` is set.
Pixels band_in_software(int top, const gpuhost::Cancel &cancel);

#endif
