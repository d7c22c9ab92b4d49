// A summary as a picture: each layer's output as a box, and below them the arena's buffers over time.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "convolt/summary.hpp"
#include "host/base/error.hpp"
#include "host/summary/quantity.hpp"

namespace convolt {
namespace {

constexpr double page_width = 1120;
constexpr double margin = 24;
constexpr double heading_height = 34;
constexpr double cell_height = 158;
constexpr double box_room = 96;
constexpr double arena_height = 260;
constexpr double character_width = 6.4;

constexpr std::array palette{"#4e79a7", "#f28e2b", "#59a14f", "#b07aa1", "#76b7b2", "#e15759"};
constexpr auto grey = "#a5adb8";

/// Names come from users' files, and XML allows neither control characters nor broken UTF-8.
std::string escaped(const std::string& text) {
  using Json = nlohmann::json;
  const auto valid =
      Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
  std::string result;
  for (const char c : valid) {
    if (c == '&' || c == '<' || c == '>') {
      result += fmt::format("&#{};", static_cast<int>(c));
    } else {
      result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return result;
}

std::string shortened(const std::string& text, double room) {
  const auto fit = static_cast<std::size_t>(std::max(room / character_width, 2.0));
  return text.size() <= fit ? text : text.substr(0, fit - 1) + "\u2026";
}

std::string label(double x, double y, std::string_view style, const std::string& text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" class="{}">{}</text>)"
                     "\n",
                     x, y, style, escaped(text));
}

struct Cell {
  std::string name;
  std::string type;
  Sizes shape;
  Size bytes;
};

const char* colour_of(const std::string& type) {
  const auto has = [&](std::string_view word) { return type.find(word) != std::string::npos; };
  if (has("LSTM")) return palette[3];
  if (has("Conv")) return palette[0];
  if (has("Pool")) return palette[1];
  if (has("Linear") || has("Dense") || has("Gemm") || has("MatMul")) return palette[2];
  return type == "Input" ? palette[4] : grey;
}

/// Sides grow with the logarithm, so that 3 and 2048 channels fit one picture. A formula counts as 32.
double side(const Size& size, double scale) {
  return 3 + scale * std::log2(size.known() ? static_cast<double>(size.number()) + 1 : 32);
}

/// A box as thick as the tensor has channels, with the spatial axes as its height and depth.
std::string box(const Cell& cell, Layout axis_order, double x, double y) {
  Sizes axes(cell.shape.begin() + (cell.shape.size() > 1 ? 1 : 0), cell.shape.end());
  if (axes.empty()) axes = {1};
  if (axis_order == nhwc) std::ranges::rotate(axes, axes.end() - 1);
  const std::size_t rank = axes.size();
  const double width = rank == 1 ? 7 : std::min(side(axes[0], 3.2), 44.0);
  const double height =
      std::min(side(axes[rank > 2 ? rank - 2 : rank - 1], rank == 1 ? 6 : 8), rank > 2 ? 66.0 : 90.0);
  const double depth = rank > 2 ? std::min(side(axes.back(), 3), 26.0) : 4;
  const double left = x - (width + depth) / 2;
  const double top = y - (height - depth) / 2;
  return fmt::format(
      R"svg(<g transform="translate({:.1f} {:.1f})" fill="{}" class="box"><path d="M0 0h{w:.1f}v{h:.1f}H0z"/>)svg"
      R"(<path d="M0 0l{d:.1f} -{d:.1f}h{w:.1f}L{w:.1f} 0z" fill-opacity=".45"/>)"
      R"(<path d="M{w:.1f} 0l{d:.1f} -{d:.1f}v{h:.1f}L{w:.1f} {h:.1f}z" fill-opacity=".7"/></g>)",
      left, top, colour_of(cell.type), fmt::arg("w", width), fmt::arg("h", height), fmt::arg("d", depth));
}

/// Draws from `y` down, and moves it past the drawing.
std::string tensors(const Summary& summary, double& y) {
  std::vector<Cell> cells;
  cells.reserve(summary.inputs.size() + summary.layers.size());
  for (const auto& [name, shape] : summary.inputs) {
    cells.push_back({name, "Input", shape, product(shape) * element_bytes(summary.dtype)});
  }
  for (const LayerSummary& layer : summary.layers)
    cells.push_back({layer.name, layer.type, layer.output, layer.bytes});
  std::size_t longest = 14;
  for (const Cell& cell : cells)
    longest = std::max({longest, to_string(cell.shape).size(), cell.type.size()});
  const double room = page_width - 2 * margin;
  const auto columns =
      static_cast<std::size_t>(std::max(3.0, room / (static_cast<double>(longest + 2) * character_width)));
  const double width = room / static_cast<double>(columns);

  std::string svg;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const Cell& cell = cells[i];
    if (i > 0 && i % columns == 0) y += cell_height;
    const double x = margin + width * (static_cast<double>(i % columns) + 0.5);
    svg += fmt::format("<g><title>{}</title>",
                       escaped(fmt::format("{} ({}): {}", cell.name, cell.type, to_string(cell.shape))));
    svg += box(cell, summary.axis_order, x, y + box_room / 2);
    svg += label(x, y + box_room + 12, "middle strong", shortened(cell.type, width));
    svg += label(x, y + box_room + 26, "middle", shortened(to_string(cell.shape), width));
    const std::string bytes = cell.bytes.known() ? ": " + in_bytes(cell.bytes) : "";
    const double name_room = width - static_cast<double>(bytes.size() + 1) * character_width;
    svg += label(x, y + box_room + 40, "middle faint", shortened(cell.name, name_room) + bytes) + "</g>";
    if (i + 1 < cells.size()) svg += label(x + width / 2, y + box_room / 2 + 4, "middle faint", "\u203A");
  }
  y += cell_height;
  return svg;
}

std::string arena_chart(const Arena& arena, double& y) {
  int launches = 1;
  for (const ArenaBlock& block : arena.blocks) launches = std::max(launches, block.last + 1);
  constexpr double left = margin + 64;
  constexpr double width = page_width - margin - left;
  const double step = width / launches;
  const double scale = arena_height / static_cast<double>(arena.bytes);
  const double bottom = y + arena_height;

  std::string svg = fmt::format(R"(<rect x="{}" y="{}" width="{}" height="{}" fill="#f3f4f6"/>)"
                                "\n",
                                left, y, width, arena_height);
  std::size_t colour = 0;
  for (const ArenaBlock& block : arena.blocks) {
    const double x = left + step * block.first;
    const double w = step * (block.last - block.first + 1);
    const double h = std::max(3.0, scale * static_cast<double>(block.bytes));
    const double top = std::max(y, bottom - scale * static_cast<double>(block.offset) - h);
    const std::string name = fmt::format("{}: {}", block.name, in_bytes(block.bytes));
    svg += fmt::format(
        R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}" class="block"><title>{}</title></rect>)"
        "\n",
        x, top, w, h, palette[colour++ % palette.size()], escaped(name));
    if (h >= 13 && w >= 8 * character_width)
      svg += label(x + w / 2, top + h / 2 + 4, "middle", shortened(name, w));
  }
  svg +=
      label(left - 6, y + 9, "end faint", in_bytes(arena.bytes)) + label(left - 6, bottom, "end faint", "0");
  const int every = static_cast<int>(std::ceil(40 / step));
  for (int launch = 0; launch < launches; launch += every) {
    svg += label(left + step * (launch + 0.5), bottom + 15, "middle faint", std::to_string(launch));
  }
  svg += label(left - 6, bottom + 15, "end faint", "launch");
  y = bottom + 15;
  return svg;
}

}  // namespace

std::string to_svg(const Summary& summary) {
  double y = margin;
  const auto heading = [&](const std::string& text) {
    y += heading_height;
    return label(margin, y - 18, "heading", shortened(text, page_width * 0.7));
  };
  std::string body =
      heading(fmt::format("Tensors in {}: {} parameters, {} multiply-adds", to_string(summary.dtype),
                          with_commas(summary.params), in_thousands(summary.mult_adds)));
  body += tensors(summary, y);
  if (summary.arena && summary.arena->bytes > 0) {
    body += heading(fmt::format("Arena: {}, of which at most {} are live at once",
                                in_bytes(summary.arena->bytes), in_bytes(summary.arena->peak_live_bytes)));
    body += arena_chart(*summary.arena, y);
  }
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" font-family="sans-serif" font-size="11" fill="#1f2937">
<style>.middle{{text-anchor:middle}}.end{{text-anchor:end}}.strong{{font-weight:bold}}.faint{{fill:#6b7280}}
.heading{{font-size:15px;font-weight:bold}}.box{{stroke:#374151;stroke-width:.6;stroke-linejoin:round}}
.block{{fill-opacity:.6;stroke:#fff}}</style>
<rect width="100%" height="100%" fill="#fff"/>
{2}</svg>
)",
      page_width, y + margin, body);
}

}  // namespace convolt
