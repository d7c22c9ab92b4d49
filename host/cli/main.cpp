#include <CLI/CLI.hpp>

#include <sstream>

#include "host/base/printable.hpp"
#include "host/cli/arguments.hpp"
#include "host/io/drafts.hpp"

namespace convolt::cli {
namespace {

constexpr int check_failed = 1;
constexpr int bad_input = 2;
constexpr int machine_lacks = 3;

class Parser {
 public:
  Parser() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", CONVOLT_VERSION);
    app_.footer(
        "Exit status: 0 done, 1 a check failed, 2 bad input or usage, 3 the machine lacks something.");
    add_plan();
    add_run();
    add_check();
    add_bench();
    add_gpu_command("tune", "Time kernels for each layer, and remember the fastest", tune_command);
    add_compile();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      // The parser's messages echo the arguments.
      std::ostringstream message;
      const int status = app_.exit(error, std::cout, message);
      std::cerr << printable(message.str(), "\n");
      return status == 0 ? 0 : bad_input;
    }
    return chosen_(args_);
  }

 private:
  using Command = int(const Arguments&);

  /// With the options that every command has.
  CLI::App& add_command(const std::string& name, const std::string& about, Command* command) {
    CLI::App& app = *app_.add_subcommand(name, about);
    app.callback([this, command] { chosen_ = command; });
    app.add_option(
           "MODEL", args_.model,
           "An .onnx file, a file with a model's source or layer list, or - for that on standard input")
        ->required();
    app.add_option("--shape", args_.shapes,
                   "An input's shape with its batch, as 1,3,224,224 or NAME=1,3,224,224; compile also takes "
                   "ranges, as 1..32,3,224,224")
        ->allow_extra_args(false);
    app.add_option("--dtype", args_.dtype, "The type to compute in: f32, tf32, f16 or bf16")
        ->each([this](const std::string&) { args_.dtype_is_given = true; })
        ->capture_default_str();
    app.add_option("--layout", args_.layout,
                   "Memory order on the GPU: nchw or nhwc; by default the model's own");
    app.add_option("--dialect", args_.dialect,
                   "Of source or a layer list: torch or keras; by default inferred");
    app.add_option("--outputs", args_.cut,
                   "Values of an ONNX model to compute in place of its outputs, as A,B")
        ->delimiter(',')
        ->allow_extra_args(false);
    app.add_option("--family", args_.family, "A family of kernels to prefer wherever it applies");
    return app;
  }

  void add_weights(CLI::App& app, const std::string& help) {
    app.add_option("--weights", args_.weights, help);
    app.add_flag_callback(
        "--no-strict", [this] { args_.strict = false; }, "Accept weights that no layer uses");
  }

  void add_plan() {
    CLI::App& app = add_command("plan", "Show each layer's shape and buffer; needs no GPU", plan_command);
    app.add_option("--arch", args_.arch, "The GPU to plan for, such as sm_90");
    app.add_flag("--json", args_.json, "Print JSON");
    app.add_flag("--launches", args_.launches, "Also list the kernel launches of a run");
    app.add_option("--svg", args_.svg, "Also draw the tensors and the arena in this file");
  }

  void add_run() {
    CLI::App& app = add_command("run", "Run a model on arrays or images", run_command);
    add_weights(app, "A .safetensors file");
    app.add_flag("--tune", args_.tune, "Time kernels for each layer first, and remember the fastest");
    app.add_option("--device", args_.device, "auto, cuda, cuda:N or cpu")->capture_default_str();
    app.add_option("--input", args_.inputs, "An .npy file for each input, or PNG and JPEG files")->required();
    app.add_option("--output", args_.outputs, "An .npy file for each output");
    app.add_option("--batch", args_.batch, "Samples to run at a time; by default as many as suit")
        ->check(CLI::PositiveNumber);
    app.add_option("--top", args_.top, "Print this many best classes; 5 if there is no --output")
        ->check(CLI::PositiveNumber);
    app.add_option("--labels", args_.labels, "A text file with a class's name on each line");
    app.add_option("--resize", args_.image.shorter_side,
                   "Resize images to this shorter side and crop the middle")
        ->check(CLI::PositiveNumber);
    app.add_flag("--bicubic", args_.image.bicubic, "Resize bicubically, not bilinearly");
    app.add_option("--mean", args_.image.mean, "Taken from pixels of 0 to 1, as 0.485,0.456,0.406")
        ->delimiter(',');
    app.add_option("--std", args_.image.deviation, "What pixels are then divided by")->delimiter(',');
  }

  /// With the options of the commands that take a suite too.
  CLI::App& add_suite_command(const std::string& name, const std::string& about, Command* command) {
    CLI::App& app = add_command(name, about, command);
    app.get_option("MODEL")->description(
        "An .onnx file, a layer list in a file or as -, or a suite in a .csv file");
    const auto add_list = [&](const std::string& option, Words& words, const std::string& help) {
      app.add_option(option, words, help)->delimiter(',')->allow_extra_args(false);
    };
    add_list("--filter", args_.filters, "Only the layers whose class/name holds one of these texts");
    add_list("--mode", args_.modes,
             "Of a suite, as tf32-nchw; by default headline: f16-nhwc,f16-nchw,f32-nchw");
    add_list("--batch", args_.batches, "Of a suite; by default 1,listed");
    add_weights(app, "A .safetensors file; by default they are drawn at random");
    app.add_flag("--json", args_.json, "Print JSON");
    return app;
  }

  /// With the options of those that work through layers on a GPU.
  CLI::App& add_gpu_command(const std::string& name, const std::string& about, Command* command) {
    CLI::App& app = add_suite_command(name, about, command);
    app.add_option("--device", args_.device, "auto, cuda or cuda:N")->capture_default_str();
    app.add_flag("--family-only", args_.family_only, "Only the layers that --family serves")
        ->needs("--family");
    app.add_option("--results", args_.results,
                   "Keep results in this JSON file as they come, and skip the cases that it has");
    app.add_flag("--retry", args_.retry, "Do again the cases in --results that failed, with no family barred")
        ->needs("--results");
    app.add_option("--budget", args_.budget, "Start no case after this many seconds")
        ->check(CLI::NonNegativeNumber);
    return app;
  }

  void add_against(CLI::App& app, const std::string& help) {
    app.add_option("--against", args_.against, help)->check(CLI::IsMember({"cudnn", "reference"}));
  }

  void add_check() {
    add_against(add_gpu_command("check", "Compare each layer with float64 and with cuDNN", check_command),
                "reference leaves cuDNN out");
  }

  void add_bench() {
    CLI::App& app =
        add_gpu_command("bench", "Tune each layer, and time it beside cuDNN's best", bench_command);
    add_against(app,
                "cudnn insists on cuDNN, and reference leaves it out; by default it is used if it is there");
    app.add_option("--plans", args_.plans,
                   "Earlier results, whose winning cuDNN plans are timed with no new search");
    app.add_option("--cudnn-seconds", args_.cudnn_seconds,
                   "How long cuDNN may spend compiling plans for a case")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
  }

  void add_compile() {
    add_suite_command("compile", "Fill the cache with the kernels that a run needs; needs no GPU",
                      compile_command)
        .add_option("--arch", args_.arch, "The GPU to compile for, such as sm_90; by default this machine's");
  }

  CLI::App app_{"Convolution and pooling for GPU inference, with a shape and buffer planner.", "convolt"};
  Arguments args_;
  Command* chosen_ = nullptr;
};

int report(const char* message, int status) {
  std::fprintf(stderr, "convolt: %s\n", printable(message, "\n").c_str());
  return status;
}

}  // namespace
}  // namespace convolt::cli

int main(int argc, char** argv) {
  using namespace convolt::cli;
  convolt::remove_drafts_on_signals();
  try {
    const int status = Parser().run(argc, argv);
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0
               ? status
               : report("cannot write to standard output", bad_input);
  } catch (const convolt::InputError& error) {
    return report(error.what(), bad_input);
  } catch (const convolt::MachineError& error) {
    return report(error.what(), machine_lacks);
  } catch (const std::bad_alloc&) {
    return report("out of host memory", machine_lacks);
  } catch (const std::exception& error) {
    return report(error.what(), check_failed);
  }
}
