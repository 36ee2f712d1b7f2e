# Installs the pinned toolchain, without root, into a folder that all checkouts share:
#
#   sdk/     Clang, MLIR, libonnx, protobuf and Python   third_party/sdk_packages.txt
#   bazel/   Bazel, which needs a protobuf of its own    third_party/bazel_packages.txt
#   tools/   Graphviz, CMake, ONNX Runtime's C++ library third_party/tool_packages.txt
#   venv/    Python packages                             third_party/*requirements.txt
#   onnx/    The newest onnx, and its node cases         third_party/newest_onnx.txt
#   stamps/  The pins that are installed so far
#
# Environments are updated in place, since other checkouts may be using them. Sourced by ./dev.

export CLUSTERJIT_TOOLCHAIN="${CLUSTERJIT_TOOLCHAIN:-${XDG_CACHE_HOME:-$HOME/.cache}/clusterjit-dev}"
[[ $CLUSTERJIT_TOOLCHAIN == /* ]] || CLUSTERJIT_TOOLCHAIN="$PWD/$CLUSTERJIT_TOOLCHAIN"
RATTLER_PIN=py-rattler==0.30.0

fail() {
  echo "dev: $*" >&2
  exit 1
}

# is_installed PIN_FILE STAMP: whether the stamp holds every pin of the file.
is_installed() {
  [[ -f $2 ]] && ! grep -vE '^(#|$)' "$1" | grep -vxFf "$2" >/dev/null
}

# merged_pins PIN_FILE STAMP: the file's pins, then the stamp's for other packages.
merged_pins() {
  { cat "$1" && { [[ ! -f $2 ]] || cat "$2"; }; } | awk -F= '!/^(#|$)/ && !seen[$1]++'
}

# ensure PIN_FILE INSTALLER...: unless its pins are installed, runs INSTALLER... with a file of pins.
ensure() {
  local stamp="$CLUSTERJIT_TOOLCHAIN/stamps/${1##*/}"
  is_installed "$1" "$stamp" && return
  mkdir -p "$CLUSTERJIT_TOOLCHAIN/stamps" || fail "set CLUSTERJIT_TOOLCHAIN to a writable folder"
  (
    flock 9
    is_installed "$1" "$stamp" && exit
    local pending="${stamp%.txt}.pending.txt"
    merged_pins "$1" "$stamp" >"$pending"
    "${@:2}" "$pending" 9>&- >&2 </dev/null
    mv "$pending" "$stamp"
  ) 9>"$CLUSTERJIT_TOOLCHAIN/stamps/lock"
}

# Makes conda's installer library importable by the system's Python, from installer/site.
install_rattler() {
  local folder="$CLUSTERJIT_TOOLCHAIN/installer" python=python3
  [[ -d $folder/site ]] && return
  if ! python3 -m pip --version &>/dev/null; then
    python3 -m venv "$folder/venv" &>/dev/null ||
      fail "install micromamba, mamba, conda, or Python 3 with pip, and run this again"
    python="$folder/venv/bin/python"
  fi
  "$python" -m pip install --quiet --upgrade --target "$folder/partial" "$RATTLER_PIN"
  mv "$folder/partial" "$folder/site"
}

# conda_install NAME PIN_FILE
conda_install() {
  local prefix="$CLUSTERJIT_TOOLCHAIN/$1" verb=create tool
  [[ -d $prefix/conda-meta ]] && verb=install
  for tool in micromamba mamba conda; do
    if command -v $tool >/dev/null; then
      echo "dev: installing $prefix with $tool"
      $tool $verb --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge --file "$2"
      return
    fi
  done
  install_rattler
  echo "dev: installing $prefix with py-rattler"
  PYTHONPATH="$CLUSTERJIT_TOOLCHAIN/installer/site" python3 \
    "$(dirname "${BASH_SOURCE[0]}")/rattler_install.py" "$prefix" "$2" "$CLUSTERJIT_TOOLCHAIN/installer/packages"
}

# pip_install [OPTION...] PIN_FILE
pip_install() {
  local venv="$CLUSTERJIT_TOOLCHAIN/venv"
  echo "dev: installing Python packages in $venv"
  [[ -x $venv/bin/pip ]] || "$CLUSTERJIT_TOOLCHAIN/sdk/bin/python" -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "${@:1:$#-1}" --requirement "${!#}"
}

bazel_install_base() {
  echo "$CLUSTERJIT_TOOLCHAIN"/bazel/share/bazel/install/*
}

# Bazel takes its own files for corrupt unless they are dated at least nine years ahead. Not every
# installer keeps their dates, and time passes.
postdate_bazel() {
  local base
  base=$(bazel_install_base)
  if (($(date -r "$base/install_base_key" +%s) < $(date -d '9 years 1 week' +%s))); then
    find "$base" -type f ! -name install_base_key -exec touch -d '10 years' {} +
    touch -d '10 years' "$base/install_base_key"
  fi
}

# install_toolchain PIN_FOLDER: enough to build the Python package and run the demo.
install_toolchain() {
  [[ $(uname -sm) == "Linux x86_64" ]] || fail "clusterjit builds only on Linux x86-64, not on $(uname -sm)"
  ensure "$1/sdk_packages.txt" conda_install sdk
  ensure "$1/bazel_packages.txt" conda_install bazel
  ensure "$1/requirements.txt" pip_install
  postdate_bazel
}

# install_tools PIN_FOLDER
install_tools() {
  ensure "$1/tool_packages.txt" conda_install tools
}

# install_requirements PIN_FOLDER NAME: the packages of NAME_requirements.txt.
install_requirements() {
  ensure "$1/$2_requirements.txt" pip_install \
    --constraint "$1/requirements.txt" --constraint "$1/test_requirements.txt"
}

# install_peers PIN_FOLDER
install_peers() {
  install_requirements "$1" host
  install_requirements "$1" peer
}

# unpack_onnx PIN_FILE. The wheel has no files for its node cases, only code that makes them.
unpack_onnx() {
  local folder="$CLUSTERJIT_TOOLCHAIN/onnx"
  rm -rf "$folder"
  echo "dev: installing the newest onnx and its cases in $folder"
  "$CLUSTERJIT_TOOLCHAIN/venv/bin/python" -m pip install --quiet --disable-pip-version-check \
    --no-deps --no-compile --target "$folder/site" --requirement "$1"
  PYTHONPATH="$folder/site" "$CLUSTERJIT_TOOLCHAIN/venv/bin/python" \
    "$(dirname "${BASH_SOURCE[0]}")/../tests/support/write_node_cases.py" "$folder/cases/node"
}

# install_newest_onnx PIN_FOLDER
install_newest_onnx() {
  ensure "$1/newest_onnx.txt" unpack_onnx
}

# install_python VERSION: another Python, whose headers a wheel for it is compiled against.
install_python() {
  local pins="$CLUSTERJIT_TOOLCHAIN/pins/python$1.txt"
  mkdir -p "${pins%/*}"
  [[ -s $pins ]] || echo "python=$1" >"$pins"
  ensure "$pins" conda_install "python$1"
}

# has_viewers: whether Chromium, LibreOffice Calc and a font for Chinese are there, from anywhere.
has_viewers() {
  local office
  command -v chromium-headless-shell chromium chromium-browser google-chrome >/dev/null &&
    office=$(command -v soffice) &&
    [[ -e $(dirname "$(readlink -f "$office")")/libsclo.so ]] &&
    [[ -n $("$CLUSTERJIT_TOOLCHAIN/tools/bin/fc-list" :lang=zh-cn) ]]
}

# debian_install WHAT_NEEDS_THEM PACKAGE...: this alone needs root. Without the packages, the tests
# that use them fail, and the others still run.
debian_install() {
  if [[ $(id -u) == 0 ]] && command -v apt-get >/dev/null; then
    echo "dev: installing ${*:2} with apt-get" >&2
    apt-get update -qq >&2 </dev/null || true
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
      -o DPkg::Lock::Timeout=300 "${@:2}" >/dev/null </dev/null && return
  fi
  echo "dev: $1. On Debian: sudo apt-get install --no-install-recommends ${*:2}" >&2
}

# install_viewers PIN_FOLDER
install_viewers() {
  local packages
  mapfile -t packages < <(grep -v '^#' "$1/viewer_packages.txt")
  has_viewers || debian_install \
    "the tests of reports need Chromium, LibreOffice Calc and a font for Chinese" "${packages[@]}"
}

install_qemu() {
  command -v qemu-aarch64 >/dev/null || debian_install "the tests of Arm code need qemu" qemu-user
}
