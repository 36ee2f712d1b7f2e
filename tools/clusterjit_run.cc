// Runs an ONNX model without Python, and prints what was clustered and compiled.

#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "runtime/base/names.h"
#include "runtime/library.h"
#include "runtime/options.h"
#include "tools/run_command.h"

namespace clusterjit {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

int Fail(int exit_status, std::string_view message) {
  std::fflush(stdout);
  absl::FPrintF(stderr, "clusterjit-run: error: %s\n", message);
  return exit_status;
}

void AddLibraryOptions(CLI::App& app, Options& options) {
  for (const OptionInfo& info : DescribeOptions()) {
    const std::string flag = "--" + absl::StrReplaceAll(info.name, {{"_", "-"}});
    const auto set = [&options, name = info.name](const std::string& value) {
      const absl::Status status = options.Set(name, value);
      if (!status.ok()) throw CLI::ValidationError(std::string(status.message()));
    };
    CLI::Option* option = nullptr;
    if (info.type == OptionInfo::Type::kFlag) {
      option = app.add_flag_function(
          flag, [set](int64_t count) { set(count > 0 ? "true" : "false"); }, info.help);
    } else {
      option = app.add_option_function<std::string>(flag, set, info.help)
                   ->type_name(info.type == OptionInfo::Type::kInteger ? "N"
                               : info.type == OptionInfo::Type::kList  ? "A,B"
                               : info.choices.empty()                  ? "TEXT"
                                                      : absl::StrJoin(info.choices, "|"))
                   ->default_str(info.default_value);
    }
    option->group(info.group);
  }
}

void AddCommandOptions(CLI::App& app, RunCommand& command) {
  const auto set_dims = [&command](const std::vector<std::string>& arguments) {
    for (const std::string& argument : arguments) {
      const size_t equals = argument.rfind('=');
      int64_t extent = 0;
      if (equals == std::string::npos || !absl::SimpleAtoi(argument.substr(equals + 1), &extent) ||
          extent < 0) {
        throw CLI::ValidationError(absl::StrCat("--dim takes NAME=N, got '", argument, "'"));
      }
      command.dims[argument.substr(0, equals)] = extent;
    }
  };
  app.add_option("model", command.model, "An ONNX file.")->required()->type_name("");
  app.add_option("--input", command.inputs,
                 "An input, as a serialized TensorProto. Inputs that are not given are random.")
      ->type_name("[NAME=]FILE.pb")
      ->allow_extra_args(false);
  app.add_option("--data-set", command.data_set,
                 "A folder of input_N.pb files. Outputs are compared with any output_N.pb.")
      ->type_name("FOLDER");
  app.add_option_function<std::vector<std::string>>(
         "--dim", set_dims, "The extent of a named dimension in random inputs; otherwise 1.")
      ->type_name("NAME=N")
      ->allow_extra_args(false);
  app.add_option("--seed", command.seed, "Seeds the random inputs.")->type_name("N");
  app.add_option("--runs", command.runs, "How many times to run.")
      ->type_name("N")
      ->check(CLI::Range(1, 1'000'000'000).description(""));
  app.add_option("--output-dir", command.output_dir, "Writes the outputs here, as output_N.pb.")
      ->type_name("FOLDER");
  app.add_option("--rtol", command.relative_tolerance, "Relative tolerance for --data-set.")
      ->capture_default_str();
  app.add_option("--atol", command.absolute_tolerance, "Absolute tolerance for --data-set.")
      ->capture_default_str();
  app.add_flag("--json", command.json,
               "Prints each event as a line of JSON, and the rest to standard error.");
}

int Main(int argc, char** argv) {
  absl::StatusOr<Options> options = Options::FromEnvironment();
  if (!options.ok()) return Fail(kBadUsage, options.status().message());
  RunCommand command{.options = *options};

  CLI::App app("Runs an ONNX model, and prints what was clustered and compiled.", "clusterjit-run");
  app.set_version_flag("--version", absl::StrCat("clusterjit ", Version(), ", compiler ",
                                                 CompilerIdentity(), ", ", HostCpuLevel()));
  app.allow_extras();
  AddCommandOptions(app, command);
  AddLibraryOptions(app, command.options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error) : Fail(kBadUsage, error.what());
  }
  if (const std::vector<std::string> extras = app.remaining(); !extras.empty()) {
    const std::string& extra = extras.front();
    if (!extra.starts_with("--")) return Fail(kBadUsage, "unexpected argument '" + extra + "'");
    std::vector<std::string> flags;
    for (const CLI::Option* option : app.get_options()) flags.push_back(option->get_name());
    return Fail(kBadUsage,
                UnknownName("option", extra.substr(0, extra.find('=')), flags).message());
  }

  const absl::Status status = Execute(command);
  return status.ok() ? 0 : Fail(kFailed, status.message());
}

}  // namespace
}  // namespace clusterjit

int main(int argc, char** argv) {
  try {
    return clusterjit::Main(argc, argv);
  } catch (const std::exception& error) {
    return clusterjit::Fail(clusterjit::kFailed, error.what());
  }
}
