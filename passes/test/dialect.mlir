// RUN: not clusterjit-opt %s --fold-constants 2>&1 | FileCheck %s

// CHECK-LABEL: graph.model "types"
// CHECK-NEXT: %a: !graph.value<float32["batch", 3, ?]>, %b: !graph.value<optional sequence int64[]>
// CHECK-SAME: %c: !graph.value<map float32 keys string>, %d: !graph.value<any unknown>
graph.model "types" inputs ["a", "b", "c", "d"] outputs [] {
^bb0(%0: !graph.value<float32["batch", 3, ?]>, %1: !graph.value<optional sequence int64[]>,
     %2: !graph.value<map float32 keys string>, %3: !graph.value<any unknown>):
  graph.yield
}

// -----
// CHECK-LABEL: graph.model "omitted_input"
// CHECK: %y = graph.literal "y" dense<[1, 3]> : tensor<2xui8>
!pair = !graph.value<uint8[2]>
graph.model "omitted_input" inputs [] outputs ["y"] {
  %x = graph.literal "x" dense<[1, 200]> : tensor<2xui8> -> !pair
  %top = graph.literal "top" dense<3> : tensor<ui8> -> !graph.value<uint8[]>
  %none = graph.none
  %y = graph.node "Clip"(%x, %none, %top) name "clip" {opset = 20, output_names = ["y"]}
      : (!pair, none, !graph.value<uint8[]>) -> !pair
  graph.yield %y : !pair
}

// -----
// CHECK: error: unknown element type float33
graph.model "bad_type" inputs ["a"] outputs [] {
^bb0(%0: !graph.value<float33>):
  graph.yield
}

// -----
// CHECK: error: 'graph.model' op must yield a value for each output
graph.model "missing_output" inputs [] outputs ["y"] {
  graph.yield
}
