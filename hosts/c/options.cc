#include "hosts/c/options.h"

#include <memory>
#include <utility>

#include "hosts/c/boundary.h"

namespace clusterjit::c {
namespace {

class ThreadPool final : public HostThreadPool {
 public:
  explicit ThreadPool(std::shared_ptr<const clusterjit_thread_pool> pool)
      : pool_(std::move(pool)) {}

  int threads() const override { return pool_->threads; }

  void ParallelFor(int count, absl::FunctionRef<void(int)> work) override {
    const auto call = [](void* job, int32_t index) { (*static_cast<decltype(&work)>(job))(index); };
    pool_->parallel_for(pool_->user, count, call, &work);
  }

 private:
  std::shared_ptr<const clusterjit_thread_pool> pool_;
};

}  // namespace

absl::StatusOr<SessionConfig> ConfigOf(const clusterjit_options* options) {
  if (options != nullptr) return options->config;
  SessionConfig config;
  ABSL_ASSIGN_OR_RETURN(config.options, Options::FromEnvironment());
  return config;
}

extern "C" {

clusterjit_error* clusterjit_options_create(clusterjit_options** options) {
  return GuardMaking(options, []() -> absl::StatusOr<std::unique_ptr<clusterjit_options>> {
    ABSL_ASSIGN_OR_RETURN(SessionConfig config, ConfigOf(nullptr));
    return std::make_unique<clusterjit_options>(std::move(config));
  });
}

void clusterjit_options_free(clusterjit_options* options) { delete options; }

clusterjit_error* clusterjit_options_set(clusterjit_options* options, const char* name,
                                         const char* value) {
  return Guard([&] {
    CLUSTERJIT_REQUIRE_GIVEN(options);
    CLUSTERJIT_REQUIRE_GIVEN(name);
    CLUSTERJIT_REQUIRE_GIVEN(value);
    return options->config.options.Set(name, value);
  });
}

clusterjit_error* clusterjit_options_get(const clusterjit_options* options, const char* name,
                                         clusterjit_string** value) {
  return GuardMaking(value, [&]() -> StringResult {
    CLUSTERJIT_REQUIRE_GIVEN(options);
    CLUSTERJIT_REQUIRE_GIVEN(name);
    ABSL_ASSIGN_OR_RETURN(std::string text, options->config.options.Get(name));
    return std::make_unique<OwnedString>(std::move(text));
  });
}

clusterjit_error* clusterjit_options_set_thread_pool(clusterjit_options* options,
                                                     const clusterjit_thread_pool* pool) {
  return Guard([&]() -> absl::Status {
    std::shared_ptr<ThreadPool> lent;
    if (pool != nullptr) {
      ABSL_ASSIGN_OR_RETURN(auto adopted, Adopt(pool, "thread pool"));
      if (adopted->parallel_for == nullptr || adopted->threads < 1) {
        return absl::InvalidArgumentError(
            "a thread pool needs a parallel_for and at least 1 thread");
      }
      lent = std::make_shared<ThreadPool>(std::move(adopted));
    }
    CLUSTERJIT_REQUIRE_GIVEN(options);
    options->config.thread_pool = std::move(lent);
    return absl::OkStatus();
  });
}

}  // extern "C"
}  // namespace clusterjit::c
