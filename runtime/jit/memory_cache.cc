#include "runtime/jit/memory_cache.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/status/status_macros.h"
#include "runtime/exec/thread_pool.h"

namespace clusterjit {

void MemoryCache::Touch(Route& route) {
  // Ticks that concurrent runs lose do not matter to the order.
  const int64_t now = clock_.load(std::memory_order_relaxed) + 1;
  clock_.store(now, std::memory_order_relaxed);
  route.last_used.store(now, std::memory_order_relaxed);
  if (route.code) route.code->last_used.store(now, std::memory_order_relaxed);
}

absl::StatusOr<std::shared_ptr<Route>> MemoryCache::Find(Arguments arguments) {
  const SignatureKey key = signatures_.Key(arguments, Form::kSpecialized);
  std::shared_lock reading(mutex_);
  if (const auto found = routes_.find(key.view()); found != routes_.end()) {
    Touch(*found->second);
    return found->second;
  }
  const SignatureKey symbolic = signatures_.Key(arguments, Form::kSymbolic);
  auto found = std::ranges::find(codes_, key.view(), &Code::key);
  if (found == codes_.end()) {
    found = std::ranges::find_if(codes_, [&](const std::shared_ptr<Code>& code) {
      return code->key == symbolic.view() && code->executable->GuardsHold(arguments);
    });
  }
  if (found == codes_.end()) return nullptr;
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Route> route,
                        MakeRoute(arguments, *found, (*found)->form == Form::kSymbolic));
  reading.unlock();
  // Remembering it only saves time, so it is not worth waiting for.
  if (const std::unique_lock writing(mutex_, std::try_to_lock); writing) {
    if (route->code->form == Form::kSpecialized ||
        std::ranges::count(codes_, key.view(), &Code::key) == 0)
      Remember(key.view(), route);
  }
  return route;
}

std::vector<std::string> MemoryCache::Add(const std::shared_ptr<Code>& code) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> dropped;
  while (std::ssize(codes_) >= max_executables_) {
    const auto oldest = std::ranges::min_element(
        codes_, {}, [](const std::shared_ptr<Code>& other) { return other->last_used.load(); });
    absl::erase_if(routes_, [&](const auto& entry) { return entry.second->code == *oldest; });
    dropped.push_back((*oldest)->key);
    codes_.erase(oldest);
  }
  code->last_used = ++clock_;
  codes_.push_back(code);
  routes_.erase(code->key);
  return dropped;
}

absl::StatusOr<std::shared_ptr<Route>> MemoryCache::AddRoute(Arguments arguments,
                                                             std::shared_ptr<Code> code,
                                                             bool may_get_hot) {
  const SignatureKey key = signatures_.Key(arguments, Form::kSpecialized);
  const std::scoped_lock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Route> route,
                        MakeRoute(arguments, std::move(code), may_get_hot));
  Remember(key.view(), route);
  return route;
}

absl::StatusOr<std::shared_ptr<Route>> MemoryCache::MakeRoute(Arguments arguments,
                                                              std::shared_ptr<Code> code,
                                                              bool may_get_hot) {
  auto route = std::make_shared<Route>();
  if (code) {
    ABSL_ASSIGN_OR_RETURN(route->binding, code->executable->Bind(arguments, pool_.threads()));
  }
  route->code = std::move(code);
  route->may_get_hot = may_get_hot;
  Touch(*route);
  return route;
}

void MemoryCache::Remember(std::string_view key, const std::shared_ptr<Route>& route) {
  if (route->code && std::ranges::count(codes_, route->code) == 0) return;
  if (routes_.size() >= kMaxRoutes) {
    routes_.erase(std::ranges::min_element(
        routes_, {}, [](const auto& entry) { return entry.second->last_used.load(); }));
  }
  routes_.insert_or_assign(key, route);
}

bool MemoryCache::HasVariant(std::string_view key, int variant) {
  const std::shared_lock lock(mutex_);
  return std::ranges::any_of(codes_, [&](const std::shared_ptr<Code>& code) {
    return code->key == key && code->variant == variant;
  });
}

int64_t MemoryCache::executables() {
  const std::shared_lock lock(mutex_);
  return std::ssize(codes_);
}

}  // namespace clusterjit
