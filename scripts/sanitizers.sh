# Runs tests and fuzzers under the sanitizers of .bazelrc. Sourced by ./dev.

# These tests are of packaging, linking or the browser's side, where ASan's runtime is in the way, or
# they cap the address space, which ASan reserves by the terabyte.
UNSANITIZED_TESTS=(coexistence core_library dev limits sdk web_page wheel)

sanitizer_library() {
  "$CLUSTERJIT_TOOLCHAIN/sdk/bin/clang" -print-file-name=libclang_rt.asan-x86_64.so
}

# sanitizer_settings DETECT_LEAKS [LOG_PATH]: prints VARIABLE=VALUE lines. The prebuilt libraries share
# allocators and containers with our code but do not keep their annotations, so those are off.
sanitizer_settings() {
  local symbolizer="$CLUSTERJIT_TOOLCHAIN/sdk/bin/llvm-symbolizer"
  local common="external_symbolizer_path=$symbolizer:allocator_may_return_null=1:log_path=${2:-stderr}"
  echo "ASAN_OPTIONS=$common:allow_user_poisoning=0:detect_container_overflow=0:detect_leaks=$1:verify_asan_link_order=0"
  echo "UBSAN_OPTIONS=$common:print_stacktrace=1"
  echo "TSAN_OPTIONS=$common:halt_on_error=1:die_after_fork=0"
  echo "LD_LIBRARY_PATH=$(dirname "$(sanitizer_library)")"
}

# sanitized_bazel_test CONFIG TARGET...
sanitized_bazel_test() {
  local settings
  mapfile -t settings < <(sanitizer_settings 1)
  run_bazel test --keep_going --config="$1" --build_tests_only --test_timeout=1800 \
    "${settings[@]/#/--test_env=}" "${@:2}"
}

# Python is not instrumented and frees little at exit, so leaks are left to Bazel's tests. Reports go
# to files, since a test may expect its subprocess to fail, or never look at it.
sanitized_pytest() (
  local settings reports status=0 ignored=("${UNSANITIZED_TESTS[@]/#/--ignore-glob=*/test_}")
  reports=$(mktemp -d)
  trap 'rm -rf "$reports"' EXIT
  chmod 1777 "$reports" # Some tests change their user id.
  mapfile -t settings < <(sanitizer_settings 0 "$reports/report")
  build_for_tests asan "$@" || return 1
  built_folder="$root/bazel-asan-bin" in_environment env "${settings[@]}" \
    LD_PRELOAD="$(sanitizer_library)" pytest --numprocesses=auto "${ignored[@]/%/*.py}" "$@" || status=1
  if grep -rlZE 'ERROR: |runtime error: ' "$reports" | xargs -0r cat | grep '' >&2; then
    echo "dev: the sanitizers made the reports above" >&2
    status=1
  fi
  return $status
)

run_sanitized_tests() {
  local status=0
  if (($# == 0)); then
    install_tools "$root/third_party"
    sanitized_bazel_test tsan //runtime/... || status=1
    sanitized_bazel_test asan //... || status=1
  fi
  sanitized_pytest "${@:-$root/tests}" || status=1
  return $status
}

run_fuzzers() {
  local settings
  build_product
  if [[ ${1:-} == graphs ]]; then
    [[ " $* " != *[=\ ]"arm "* ]] || install_qemu
    PYTHONPATH="$root/tests:$root/tests/support" in_environment exec python -m differential "${@:2}"
  fi
  run_bazel build --config=asan --show_result=0 //tests/fuzz:all >&2
  mapfile -t settings < <(sanitizer_settings 1)
  PYTHONPATH="$root/tests:$root/tests/support" in_environment exec env "${settings[@]}" python -m fuzz "$@"
}
