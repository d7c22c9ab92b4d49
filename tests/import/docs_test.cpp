// Keeps docs/shapes.md and docs/layers.md true.
#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>

#include "convolt/network.hpp"
#include "host/base/error.hpp"
#include "host/import/layers/catalog.hpp"
#include "host/io/file.hpp"
#include "host/summary/quantity.hpp"
#include "tests/support/files.hpp"

namespace convolt {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::istringstream stream(text);
  std::vector<std::string> parts;
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::string page(const std::string& name) { return read_file(test::source_path("docs/" + name)); }

std::string answer(const std::string& layers, const std::string& command) try {
  const std::string option = "--shape ";
  const std::size_t at = command.find(option);
  std::vector<Sizes> shapes;
  if (at != std::string::npos) shapes.push_back(parse_shape(command.substr(at + option.size())));
  return to_string(summarize(parse_layers(layers), shapes));
} catch (const InputError& error) {
  return std::string("convolt: ") + error.what();
}

TEST(Docs, EachExampleGivesItsLines) {
  std::string fence;
  std::string layers;
  std::vector<std::string> unseen;
  int examples = 0;
  for (const std::string& line : split(page("shapes.md"), '\n')) {
    if (line.starts_with("```")) {
      fence = line.substr(3);
      if (fence == "python") layers.clear();
    } else if (fence == "python") {
      layers += line + '\n';
    } else if (line.starts_with("$ convolt plan")) {
      unseen = split(answer(layers, line), '\n');
      ++examples;
    } else if (fence == "console" && line != "...") {
      const auto found = std::ranges::find(unseen, line);
      ASSERT_NE(found, unseen.end()) << line << "\nis not in what this gives:\n" << layers;
      unseen.erase(unseen.begin(), found + 1);
    }
  }
  EXPECT_GE(examples, 10);
}

TEST(Docs, TheTableOfKerasLayers) {
  int rows = 0;
  for (const std::string& line : split(page("shapes.md"), '\n')) {
    const std::vector<std::string> cells = split(line, '|');
    if (cells.size() != 5 || !line.starts_with("| `")) continue;
    const std::string layer = split(line, '`')[1];
    const std::string input = split(cells[2], ' ')[1];
    const Summary summary = summarize(parse_layers(layer), parse_shape(input));
    EXPECT_EQ(line, fmt::format("| `{}` | {} | {} | {} |", layer, input, to_string(summary.outputs[0].shape),
                                with_commas(summary.params)));
    ++rows;
  }
  EXPECT_EQ(rows, 6);
}

TEST(Docs, EveryLayerIsListed) {
  using layers::Entry;
  const std::string text = page("layers.md");
  for (const Dialect dialect : {Dialect::torch, Dialect::keras}) {
    for (const Entry& entry : layers::entries_of(dialect)) {
      const std::string name = split(std::string(entry.names), ' ')[0];
      EXPECT_TRUE(name[0] == '_' || name.ends_with("item") ||
                  text.find('`' + name + '`') != std::string::npos)
          << name;
    }
  }
}

}  // namespace
}  // namespace convolt
