// Asks the planner for every buffer's size, then runs in exactly that memory. Without a GPU it uses the CPU.
//
//   exact_buffers examples/digits
#include "digits.hpp"

namespace {

convolt::HostTensor run_on_gpu(const convolt::Engine& engine, const convolt::HostTensor& images) {
  // An engine chooses kernels for its own GPU, so its plan has the sizes that count.
  const convolt::Plan& plan = engine.plan();
  const convolt::Tensor x(plan.inputs()[0]);
  const convolt::Tensor y(plan.outputs()[0]);
  const convolt::DeviceBuffer arena(plan.arena().bytes);
  std::cout << "Bytes: input " << x.bytes() << ", output " << y.bytes() << ", arena " << arena.size() << '\n';

  convolt::Context context = engine.context(arena.data(), arena.size());
  convolt::upload(images, x);
  context.run({x}, {y});
  return convolt::download(y);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::filesystem::path folder = argc > 1 ? argv[1] : "examples/digits";
  const convolt::HostTensor images = convolt::load_npy(folder / "drawn.npy");
  const convolt::Plan plan = convolt::plan(digit_network(), images.shape, {.dtype = convolt::f16});
  std::cout << plan.summary();

  const convolt::Weights weights = convolt::load_weights(folder / "weights.safetensors");
  const bool has_gpu = convolt::device_count() > 0;
  const convolt::HostTensor scores = has_gpu ? run_on_gpu(convolt::Engine(plan, weights), images)
                                             : convolt::run_on_cpu(plan, weights, {&images, 1})[0];
  std::cout << (has_gpu ? convolt::device_facts().name : "CPU") << " reads";
  print_digits(scores);
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
