// Writes the sm_90 cubins of the suite's defaults and of seeded random layers to a folder, with the NVRTC
// that it finds. Prints an object of JSON for each.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <map>

#include "convolt/network.hpp"
#include "host/compare/cases.hpp"
#include "host/io/file.hpp"
#include "host/runtime/compiler.hpp"
#include "host/summary/trace.hpp"
#include "tests/support/files.hpp"
#include "tests/support/random_layers.hpp"

namespace convolt::test {
namespace {

/// A kernel, and the first case that runs it.
using Kernels = std::map<Kernel, std::string>;

void add(Kernels& kernels, const Program& program, const std::string& name, bool with_setup) {
  for (const Launch& launch : program.launches)
    kernels.try_emplace(launch.call.kernel, name + ", by " + launch.candidate);
  if (!with_setup) return;
  for (const Launch& launch : program.setup) kernels.try_emplace(launch.call.kernel, name + ", its packing");
}

/// One that the family is likely to serve.
Operation random_layer(Dice& dice, std::string_view family) {
  const DType dtype = dice.pick({f16, f16, bf16, tf32, f32});
  const Layout layout = dice.pick({nchw, nhwc});
  const std::int64_t some = dice.pick({8, 21, 32, 72, 128, 320});
  const std::int64_t others = dice.pick({3, 24, 40, 64, 128, 256});
  if (family == "pool") return random_pool(dice, some, dtype, layout);
  if (family == "linear") return {op::Conv{}, {3, 8 * some}, {others, 8 * some}, {3, others}, dtype};
  if (family == "patchify")
    return conv_operation({2, 3, 32, 32}, {others, 3, 8, 8}, {.stride = 8}, dtype, layout);
  if (family == "col2im")
    return conv_operation({2, 64, 12, 16}, {64, 3, 4, 4}, {.stride = 2, .transposed = true}, dtype, layout);
  if (family == "stem") return random_conv(dice, {1, dice.between(1, 4), others}, dtype, layout);
  if (family == "stencil" || family == "toeplitz") return random_conv(dice, {some}, dtype, layout);
  return random_conv(dice, {dice.pick({1, 1, 4}), some, others, dice.chance(0.25)}, dtype, layout);
}

void add_random(Kernels& kernels, Dice& dice, std::string_view family, int count) {
  for (int made = 0; made < count;) {
    const Operation operation = random_layer(dice, family);
    PlanOptions options{
        .dtype = operation.dtype, .layout = operation.x_layout, .device = typical_device("sm_90")};
    // On a few multiprocessors, a small layer gets the tiles that a large one would.
    options.device->multiprocessors = dice.pick({2, 8, 132});
    const Chooser any = [&](const Problem&, const Candidates& candidates) {
      std::vector<const Candidate*> own;
      for (const Candidate& each : candidates) {
        if (each.family == family) own.push_back(&each);
      }
      return own.empty() ? Chosen{} : Chosen{own[dice.between(0, std::ssize(own) - 1)]};
    };
    Graph graph = dice.chance(0.5) ? with_epilogue(operation) : to_graph(operation);
    // Weights that a launch packs must wait for it.
    if (made % 3 == 2) {
      for (NodeId id = 0; id < graph.size(); ++id) {
        if (!graph[id].as<op::Weight>()) continue;
        graph.nodes[id].op = op::Input{};
        graph.inputs.push_back({std::to_string(id), id});
      }
    }
    const Program program = make_program(graph, options, any);
    if (program.launches.back().family() != family) continue;
    add(kernels, program, "random " + to_string(operation), made++ == 0);
  }
}

Kernels all_kernels() {
  const PlanOptions hopper{.dtype = f16, .device = typical_device("sm_90")};
  Kernels kernels;
  for (const Case& each : cases_of(load_suite(source_path("bench/layers.csv")))) {
    add(kernels, make_program(each.operation, hopper),
        fmt::format("suite {} at batch {} in {}", each.name, each.batch(), each.mode()), false);
  }
  Dice dice;
  for (const Family& family : families())
    add_random(kernels, dice, family.name, Dice::cases(family.name == "wgmma" ? 60 : 6));
  for (const char* layers : {"Conv2d(3, 32, 3) ReLU() MaxPool2d(2) Conv2d(32, 32, 3, groups=4) AvgPool2d(2)",
                             "GELU() Softmax(dim=1) GroupNorm(1, 3) LayerNorm(34)",
                             "Upsample(scale_factor=2, mode='bilinear') ReflectionPad2d(2)"})
    add(kernels, make_program(trace(parse_layers(layers), {{4, 3, 34, 34}}).graph, hopper), layers, true);
  const std::pair<const char*, Shape> fused[] = {
      {"Conv2d(64, 128, 3) GroupNorm(32, 128) SiLU() Conv2d(128, 128, 3) InstanceNorm2d(128)",
       {1, 64, 512, 512}},
      {"Conv2d(64, 32, 1) InstanceNorm2d(32) ReLU() Conv2d(32, 8, 1)", {1, 64, 512, 512}},
      {"Conv2d(64, 384, 1) ReLU6() Conv2d(384, 384, 3, groups=384) ReLU6() Conv2d(384, 64, 1)",
       {64, 64, 14, 14}}};
  const PlanOptions channels_last{.dtype = f16, .layout = nhwc, .device = hopper.device};
  for (const auto& [layers, x] : fused)
    add(kernels, make_program(trace(parse_layers(layers), {x}).graph, channels_last), layers, false);
  return kernels;
}

void dump(const std::filesystem::path& folder) {
  const Kernels named = all_kernels();
  std::vector<Kernel> kernels;
  for (const auto& [kernel, name] : named) kernels.push_back(kernel);
  const std::vector<Binary> binaries = compile(kernels, 90);
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    const std::filesystem::path path = folder / fmt::format("{}.cubin", i);
    write_file(path, binaries[i].cubin);
    const nlohmann::json row{
        {"name", named.at(kernels[i])},
        {"kernel", kernels[i].name},
        {"constant_weights", kernels[i].config.find("constant_weights") != std::string::npos},
        {"path", path},
        {"log", binaries[i].log},
        {"spill_bytes", binaries[i].spill_bytes()}};
    fmt::print("{}\n", row.dump());
  }
}

}  // namespace
}  // namespace convolt::test

int main(int, char** arguments) try {
  convolt::test::dump(arguments[1]);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
