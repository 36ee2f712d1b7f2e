#include "ir/status.h"

#include <cxxabi.h>

#include <exception>
#include <new>
#include <stdexcept>
#include <utility>

#include "absl/strings/cord.h"

namespace clusterjit {
namespace {

constexpr std::string_view kOptionPayload = "clusterjit/option";
constexpr std::string_view kCompilerPayload = "clusterjit/compiler";

}  // namespace

absl::Status WithContext(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status result(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view type, const absl::Cord& payload) { result.SetPayload(type, payload); });
  return result;
}

absl::Status BlameOption(std::string_view option, absl::Status status) {
  status.SetPayload(kOptionPayload, absl::Cord(option));
  return status;
}

absl::Status OptionError(std::string_view option, const absl::Status& cause) {
  return BlameOption(option, WithContext(absl::StrCat("option '", option, "'"), cause));
}

std::optional<std::string> BlamedOption(const absl::Status& status) {
  const std::optional<absl::Cord> option = status.GetPayload(kOptionPayload);
  return option ? std::optional(std::string(*option)) : std::nullopt;
}

absl::Status BlameCompiler(absl::Status status) {
  status.SetPayload(kCompilerPayload, absl::Cord());
  return status;
}

bool BlamesCompiler(const absl::Status& status) {
  return status.GetPayload(kCompilerPayload).has_value();
}

absl::Status CatchingExceptions(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::length_error&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  } catch (const abi::__forced_unwind&) {
    throw;  // The thread is exiting.
  } catch (...) {
    return absl::UnknownError("a callback threw an exception");
  }
}

}  // namespace clusterjit
