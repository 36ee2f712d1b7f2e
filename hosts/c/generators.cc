#include <memory>
#include <optional>
#include <utility>

#include "hosts/c/boundary.h"
#include "hosts/c/options.h"
#include "hosts/c/runs.h"
#include "runtime/generate/generator.h"

struct clusterjit_generator {
  std::unique_ptr<clusterjit::Generator> generator;
};

namespace clusterjit::c {

extern "C" {

clusterjit_error* clusterjit_generator_open(const char* folder, const clusterjit_options* options,
                                            clusterjit_generator** generator) {
  return GuardMaking(generator, [&]() -> absl::StatusOr<std::unique_ptr<clusterjit_generator>> {
    CLUSTERJIT_REQUIRE_GIVEN(folder);
    ABSL_ASSIGN_OR_RETURN(SessionConfig config, ConfigOf(options));
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Generator> opened,
                          Generator::Open(folder, std::move(config)));
    return std::make_unique<clusterjit_generator>(std::move(opened));
  });
}

void clusterjit_generator_free(clusterjit_generator* generator) {
  GuardAndWarn([&] { delete generator; });
}

clusterjit_error* clusterjit_generator_start(clusterjit_generator* generator, const int64_t* prompt,
                                             size_t prompt_count,
                                             const clusterjit_generation* generation) {
  return Guard([&]() -> absl::Status {
    CLUSTERJIT_REQUIRE_GIVEN(generator);
    CLUSTERJIT_REQUIRE_GIVEN(prompt);
    clusterjit_generation given{};
    if (generation != nullptr) {
      ABSL_ASSIGN_OR_RETURN(given, ReadStruct(generation, "generation"));
    }
    Generator::Request request{.prompt = {prompt, prompt + prompt_count},
                               .sampling = {given.temperature, given.top_k,
                                            given.top_p == 0 ? 1 : given.top_p, given.seed}};
    if (given.max_new_tokens != 0) request.max_new_tokens = given.max_new_tokens;
    if (given.stop != nullptr) request.stop.emplace(given.stop, given.stop + given.stop_count);
    return generator->generator->Start(std::move(request));
  });
}

clusterjit_error* clusterjit_generator_next(clusterjit_generator* generator,
                                            const clusterjit_cancellation* cancellation,
                                            int64_t* token) {
  return Guard([&]() -> absl::Status {
    CLUSTERJIT_REQUIRE_GIVEN(generator);
    CLUSTERJIT_REQUIRE_GIVEN(token);
    ABSL_ASSIGN_OR_RETURN(const std::optional<int64_t> next,
                          generator->generator->Next({.cancellation = cancellation}));
    *token = next.value_or(-1);
    return absl::OkStatus();
  });
}

}  // extern "C"
}  // namespace clusterjit::c
