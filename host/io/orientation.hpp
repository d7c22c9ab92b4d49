// Which way up an image is meant to be seen.
#pragma once

#include <string_view>

namespace convolt {

/// What turns the stored pixels upright: first the reversals, then the transpose.
struct Orientation {
  bool rows_reversed = false;
  bool columns_reversed = false;
  bool transposed = false;
};

/// From a JPEG or PNG file's EXIF, or else its XMP. Where neither has a readable one, nothing is turned.
Orientation orientation_of(std::string_view file);

}  // namespace convolt
