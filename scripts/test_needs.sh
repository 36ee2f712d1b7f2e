# Installs and builds what some pytest files need beside the Python package. A file says so with
# `pytest.mark.needs("NAME", ...)`. Sourced by ./dev.

# needs_of ARGUMENT...: the names in the files and folders among pytest's arguments, or in all tests.
needs_of() {
  local paths=() argument
  for argument in "$@"; do
    if [[ -e ${argument%%::*} ]]; then paths+=("${argument%%::*}"); fi
  done
  { grep -rhoE --include='test_*.py' '^[^#"]*mark\.needs\([^)]*\)' "${paths[@]:-$root/tests}" || true; } |
    sed 's/.*needs(//' | tr -cs 'a-z' '\n' | sort -u
}

# build_for_tests CONFIG ARGUMENT...: CONFIG is one of .bazelrc's, or empty.
build_for_tests() {
  local targets=(//hosts/python:package) need
  for need in $(needs_of "${@:2}"); do
    case $need in
      commands) targets+=(//tools:all) ;;
      exporter) targets+=(//hosts/python:exporter) ;;
      frameworks) install_requirements "$root/third_party" host ;;
      fuzzers) targets+=(//tests/fuzz:all) ;;
      libraries) install_tools "$root/third_party" && targets+=(//hosts/python:libraries) ;;
      onnx) install_newest_onnx "$root/third_party" ;;
      peaks) targets+=(//benchmarks:peaks) ;;
      qemu) install_qemu ;;
      tools) install_tools "$root/third_party" ;;
      viewers) install_tools "$root/third_party" && install_viewers "$root/third_party" ;;
      *) fail "a test needs '$need', which scripts/test_needs.sh does not know" ;;
    esac
  done
  build_quietly ${1:+"--config=$1"} "${targets[@]}"
}
