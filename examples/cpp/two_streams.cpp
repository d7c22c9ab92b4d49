// Serves requests on two streams. They share one engine, and so its weights; each has its own context.
//
//   two_streams examples/digits
#include <future>

#include "digits.hpp"
#include "driver.hpp"

namespace {

/// Answers every second request, starting at `first`.
void serve(const convolt::Engine& engine, std::vector<convolt::HostTensor>& requests, std::size_t first) {
  use_first_gpu();
  CUstream stream = nullptr;
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  convolt::Context context = engine.context();
  const convolt::Tensor x(engine.plan().inputs()[0]);
  const convolt::Tensor y(engine.plan().outputs()[0]);
  for (std::size_t i = first; i < requests.size(); i += 2) {
    convolt::upload(requests[i], x, stream);
    context.run({x}, {y}, stream);
    requests[i] = convolt::download(y, stream);
  }
  check(cuStreamDestroy(stream));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::filesystem::path folder = argc > 1 ? argv[1] : "examples/digits";
  const convolt::Shape one_image{1, 1, 28, 28};
  const convolt::Engine engine(convolt::plan(digit_network(), one_image, {.dtype = convolt::f16}),
                               convolt::load_weights(folder / "weights.safetensors"));

  const std::vector<float> pixels = convolt::load_npy(folder / "drawn.npy").values;
  const std::int64_t size = convolt::element_count(one_image);
  std::vector<convolt::HostTensor> requests;
  for (auto image = pixels.begin(); pixels.end() - image >= size; image += size)
    requests.push_back({one_image, {image, image + size}});

  auto odd = std::async(std::launch::async, [&] { serve(engine, requests, 1); });
  serve(engine, requests, 0);
  odd.get();

  std::cout << "Two streams read";
  for (const convolt::HostTensor& scores : requests) print_digits(scores);
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
