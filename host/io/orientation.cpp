#include "host/io/orientation.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

namespace convolt {
namespace {

using namespace std::string_view_literals;

constexpr auto exif_label = "Exif\0\0"sv;

/// As much of it as there is.
std::string_view part(std::string_view bytes, std::size_t start,
                      std::size_t length = std::string_view::npos) {
  return bytes.substr(std::min(start, bytes.size()), length);
}

std::size_t number(std::string_view bytes, bool big_endian = true) {
  std::size_t value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i)
    value = value << 8 | static_cast<unsigned char>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  return value;
}

struct Metadata {
  std::string_view exif;
  std::string_view xmp;
};

/// A segment is 0xFF, a marker, a length that counts itself, and data. The pixels follow the scan's.
Metadata jpeg_metadata(std::string_view file) {
  constexpr std::size_t app1 = 0xE1;
  constexpr std::size_t start_of_scan = 0xDA;
  Metadata found;
  for (std::size_t at = 2; (at = file.find_first_not_of('\xFF', file.find('\xFF', at))) < file.size();) {
    const std::size_t marker = number(part(file, at++, 1));
    if (marker == start_of_scan) break;
    const std::string_view segment = part(file, at, number(part(file, at, 2)));
    const std::string_view data = marker == app1 ? part(segment, 2) : "";
    if (data.starts_with(exif_label) && found.exif.empty()) found.exif = data;
    if (data.starts_with("http://ns.adobe.com/xap/1.0/")) found.xmp = data;
    at += segment.size();
  }
  return found;
}

/// A chunk is a length, a type, data and a checksum. These may stand before or after the pixels.
Metadata png_metadata(std::string_view file) {
  Metadata found;
  for (std::size_t at = 8; at < file.size() && part(file, at + 4, 4) != "IEND";) {
    const std::string_view data = part(file, at + 8, number(part(file, at, 4)));
    if (part(file, at + 4, 4) == "eXIf") found.exif = data;
    if (part(file, at + 4, 4) == "iTXt" && data.starts_with("XML:com.adobe.xmp")) found.xmp = data;
    at += data.size() + 12;
  }
  return found;
}

/// EXIF is TIFF: the byte order, 42, and where the first directory is. That has a count, then entries of a
/// tag, a type, a count and a value.
std::optional<std::size_t> exif_orientation(std::string_view tiff) {
  constexpr std::size_t orientation_tag = 0x0112;
  constexpr std::size_t entry_bytes = 12;
  constexpr std::size_t long_type = 4;
  while (tiff.starts_with(exif_label)) tiff.remove_prefix(exif_label.size());
  const bool big_endian = tiff.starts_with("MM\0*"sv);
  if (!big_endian && !tiff.starts_with("II*\0"sv)) return {};
  const auto read = [&](std::size_t at, std::size_t bytes) {
    return number(part(tiff, at, bytes), big_endian);
  };
  const std::size_t first = read(4, 4) + 2;
  const std::size_t end = std::min(first + read(first - 2, 2) * entry_bytes, tiff.size());
  for (std::size_t entry = first; entry + entry_bytes <= end; entry += entry_bytes) {
    if (read(entry, 2) == orientation_tag) return read(entry + 8, read(entry + 2, 2) == long_type ? 4 : 2);
  }
  return {};
}

std::optional<std::size_t> xmp_orientation(std::string_view xmp) {
  for (const std::string_view start : {"tiff:Orientation=\"", "tiff:Orientation='", "<tiff:Orientation>"}) {
    if (const std::size_t at = xmp.find(start); at != std::string_view::npos)
      return number(part(xmp, at + start.size(), 1)) - '0';
  }
  return {};
}

}  // namespace

Orientation orientation_of(std::string_view file) {
  constexpr std::array<Orientation, 8> by_code{
      {{},
       {.columns_reversed = true},
       {.rows_reversed = true, .columns_reversed = true},
       {.rows_reversed = true},
       {.transposed = true},
       {.rows_reversed = true, .transposed = true},
       {.rows_reversed = true, .columns_reversed = true, .transposed = true},
       {.columns_reversed = true, .transposed = true}}};
  const auto [exif, xmp] = file.starts_with("\x89PNG") ? png_metadata(file) : jpeg_metadata(file);
  const std::size_t code = exif_orientation(exif).value_or(xmp_orientation(xmp).value_or(1));
  return code >= 1 && code <= by_code.size() ? by_code[code - 1] : Orientation{};
}

}  // namespace convolt
