"""The header, CMake config and example of an export. None of them has any text from the model."""

import pathlib
import re

from clusterjit._base import installed

_CONFIG = """\
# Written by clusterjit. find_package(exported) defines the targets exported::shared and
# exported::static, and sets exported_WEIGHTS to the file to install beside the library or program.
find_package(Threads REQUIRED)
set(exported_WEIGHTS "@WEIGHTS@")
if(NOT TARGET exported::shared)
  add_library(exported::shared SHARED IMPORTED)
  set_target_properties(exported::shared PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/libexported.so"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}")
  add_library(exported::static STATIC IMPORTED)
  set_target_properties(exported::static PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/libexported.a"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}"
    INTERFACE_LINK_LIBRARIES "m;Threads::Threads")
endif()
"""

_EXAMPLE = r"""/* Runs a model that clusterjit has exported, on zeros.
   cc exported_example.c -L. -lexported -Wl,-rpath,'$ORIGIN' && ./a.out */
#include <stdio.h>
#include <stdlib.h>

#include "exported.h"

static void print(const char* name, const clusterjit_aot_tensor* tensor) {
  printf("%s: type %d, shape", name, tensor->type);
  for (int axis = 0; axis < tensor->rank; ++axis) printf(" %lld", (long long)tensor->shape[axis]);
  printf("\n");
}

int main(void) {
  clusterjit_aot_tensor inputs[] = {
@INPUTS@
  };
  clusterjit_aot_port port;
  for (size_t i = 0; exported_input(i, &port) == CLUSTERJIT_AOT_OK; ++i) {
    inputs[i].type = port.type;
    inputs[i].bytes = port.element_bytes;
    for (int axis = 0; axis < inputs[i].rank; ++axis) inputs[i].bytes *= inputs[i].shape[axis];
    inputs[i].data = calloc(1, inputs[i].bytes);
    print(port.name, &inputs[i]);
  }

  /* These have no data, so the run allocates it. */
  clusterjit_aot_tensor* outputs = calloc(exported_output_count(), sizeof *outputs);
  exported_model* handle;
  clusterjit_aot_error error;
  if (exported_open(NULL, &handle, &error) ||
      exported_run(handle, inputs, exported_input_count(), outputs, exported_output_count(), &error)) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  for (size_t i = 0; exported_output(i, &port) == CLUSTERJIT_AOT_OK; ++i) {
    print(port.name, &outputs[i]);
    free(outputs[i].data);
  }
  for (size_t i = 0; i < exported_input_count(); ++i) free(inputs[i].data);
  free(outputs);
  exported_close(handle);
  return 0;
}
"""


def file_names(name: str) -> list[str]:
    return [f"{name}.h", f"{name}Config.cmake", f"{name}_example.c"]


def texts(name: str, input_shapes: list[list[int]], embeds_weights: bool) -> dict[str, str]:
    header = pathlib.Path(installed.path("standalone", "api.h")).read_text()
    weights = "" if embeds_weights else "${CMAKE_CURRENT_LIST_DIR}/exported.weights"
    inputs = (
        f"      {{.rank = {len(shape)}, .shape = {{{', '.join(map(str, shape or [0]))}}}}},"
        for shape in input_shapes or [[]]
    )
    templates = [
        header,
        _CONFIG.replace("@WEIGHTS@", weights),
        _EXAMPLE.replace("@INPUTS@", "\n".join(inputs)),
    ]
    # In prose, the word has a space before it and no symbol's rest after it.
    placeholder = re.compile(r"(?<! )exported|exported(?=_|::)")
    named = (placeholder.sub(name, text) for text in templates)
    return dict(zip(file_names(name), named, strict=True))
