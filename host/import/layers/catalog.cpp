#include "host/import/layers/catalog.hpp"

#include <algorithm>

#include "host/base/error.hpp"

namespace convolt::layers {

struct BoundLayer::Entry {
  std::shared_ptr<const Signature> signature;
  Traced (*rule)(const Call&) = nullptr;
  int rank = 0;
  bool lazy = false;
};

namespace {

using Entry = BoundLayer::Entry;
using Catalog = std::map<std::string, Entry, std::less<>>;

constexpr int input_rank = -1;

// What every Keras layer takes. Only the input's shape bears on inference.
constexpr std::string_view keras_keywords =
    "input_shape=None, batch_input_shape=None, input_dim=None, batch_size=None, name=None, dtype=None, "
    "trainable=True, activity_regularizer=None, ";

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    words.emplace_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(words.back().size() + 1, text.size()));
  }
  return words;
}

void add(Catalog& catalog, const LayerKind& kind, Dialect dialect) {
  const bool torch = dialect == Dialect::torch;
  std::string keywords(torch ? "" : keras_keywords);
  for (const std::string& weight : words_of(kind.trained)) {
    keywords += fmt::format("{0}_initializer=None, {0}_regularizer=None, {0}_constraint=None, ", weight);
  }
  const auto signature = std::make_shared<const Signature>(kind.parameters, keywords.append(kind.keywords));
  for (std::string& name : words_of(kind.names)) {
    Entry entry{signature, kind.rule, 0, name.starts_with("Lazy")};
    const std::size_t digit = name.find('#');
    if (digit == std::string::npos) {
      catalog.emplace(name, entry);
      continue;
    }
    for (const char rank : std::string_view(torch ? "123N" : "123")) {
      name[digit] = rank;
      entry.rank = rank == 'N' ? input_rank : rank - '0';
      catalog.emplace(name, entry);
    }
  }
}

Catalog make_catalog(Dialect dialect, std::initializer_list<std::vector<LayerKind>> groups) {
  Catalog catalog;
  for (const auto& group : groups) {
    for (const LayerKind& kind : group) add(catalog, kind, dialect);
  }
  return catalog;
}

const Catalog& catalog(Dialect dialect) {
  static const Catalog torch =
      make_catalog(Dialect::torch, {torch_window_layers(), torch_element_layers(), torch_tensor_layers()});
  static const Catalog keras = make_catalog(Dialect::keras, {keras_window_layers(), keras_other_layers()});
  return dialect == Dialect::torch ? torch : keras;
}

std::vector<std::string_view> names_of(Dialect dialect) {
  std::vector<std::string_view> names;
  for (const auto& [name, entry] : catalog(dialect)) {
    if (entry.rank != input_rank) names.emplace_back(name);
  }
  return names;
}

const Entry& find_entry(const Syntax& call, Dialect dialect) {
  const auto found = catalog(dialect).find(call.text);
  if (found != catalog(dialect).end()) return found->second;
  const bool torch = dialect == Dialect::torch;
  const Dialect other = torch ? Dialect::keras : Dialect::torch;
  std::vector<std::string_view> names = names_of(dialect);
  if (catalog(other).contains(call.text)) {
    throw input_error("line {}: {} is a {} layer, but this list is read as {}{}", call.line, call.text,
                      torch ? "Keras" : "PyTorch", torch ? "PyTorch" : "Keras", suggestion(call.text, names));
  }
  std::ranges::copy(names_of(other), std::back_inserter(names));
  throw input_error("line {}: unknown layer '{:.60}'{}", call.line, call.text, suggestion(call.text, names));
}

/// 0 for an unknown name, 1 for wrong arguments, and 2 for a valid call.
int sense(const Syntax& call, Dialect dialect) {
  const auto found = catalog(dialect).find(call.text);
  if (found == catalog(dialect).end()) return 0;
  return found->second.signature->accepts(call, found->second.lazy) ? 2 : 1;
}

}  // namespace

BoundLayer::BoundLayer(Syntax call, Dialect dialect)
    : entry_(&find_entry(call, dialect)), arguments_(std::move(call), *entry_->signature, entry_->lazy) {}

Traced BoundLayer::trace(Tracer& tracer, const Traced& x) const {
  int rank = entry_->rank;
  if (rank == input_rank) {
    rank = std::clamp(x.rank() - 2, 1, 3);
    std::string& type = tracer.row().type;
    type[type.size() - 2] = static_cast<char>('0' + rank);
  }
  return entry_->rule({tracer, arguments_, x, rank});
}

bool is_layer_name(std::string_view name) {
  return catalog(Dialect::torch).contains(name) || catalog(Dialect::keras).contains(name);
}

Dialect infer_dialect(std::span<const Syntax> calls, std::optional<Dialect> hint) {
  int lead = 0;
  for (const Syntax& call : calls) lead += sense(call, Dialect::keras) - sense(call, Dialect::torch);
  return lead == 0 ? hint.value_or(Dialect::torch) : lead > 0 ? Dialect::keras : Dialect::torch;
}

}  // namespace convolt::layers
