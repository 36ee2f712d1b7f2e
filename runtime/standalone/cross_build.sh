#!/usr/bin/env bash
# Builds what the exporter links a model with, for one architecture: core.o, and stand-ins for the C
# library that have only its functions' names and versions.
#
# usage: cross_build.sh SDK ARCHITECTURE OUTPUT_FOLDER SOURCE...
set -euo pipefail
sdk=$1 architecture=$2 output=$3
triple=$architecture-conda-linux-gnu
clang=("$sdk/bin/clang" "--target=$triple" -fuse-ld=lld -Wno-unused-command-line-argument)

# libgcc's atomics would be one more dependency.
[[ $architecture == aarch64 ]] && own_flags=(-mno-outline-atomics) || own_flags=()
printf '#include "%s"\n' "${@:4}" |
  "${clang[@]}" "${own_flags[@]}" -x c++ -std=c++20 -O2 -DNDEBUG -fPIC -fvisibility=hidden \
    -fno-exceptions -fno-rtti -fno-stack-protector -fno-threadsafe-statics -I. -c - -o "$output/core.o"

for library in libc.so.6 libm.so.6 libpthread.so.0; do
  stem=$output/${library%%.*}
  "$sdk/bin/llvm-nm" --dynamic --defined-only "$sdk/$triple/sysroot/lib64/$library" |
    awk -v versions="$stem.map" '
      $2 ~ /^[TWi]$/ && split($3, parts, "@@") == 2 && parts[2] != "GLIBC_PRIVATE" {
        printf ".globl %s\n.type %s, %%function\n%s:\n", parts[1], parts[1], parts[1]
        names[parts[2]] = names[parts[2]] parts[1] ";"
      }
      END { for (version in names) print version " { " names[version] " };" >versions }' >"$stem.s"
  "${clang[@]}" -shared -nostdlib -s "-Wl,-soname,$library,--version-script=$stem.map" \
    "$stem.s" -o "$stem.so"
  rm "$stem.s" "$stem.map"
done
