// RUN: not clusterjit-opt %s 2>&1 | FileCheck %s

// CHECK-LABEL: prim.program "round_trip" weights [2]
// CHECK-NEXT: %arg0: !prim.tensor<float32[s0,4]>
// CHECK-NEXT: prim.symbol extent 0 of %arg0 example 3
// CHECK-NEXT: prim.symbol element 0 of %arg1 example -2
// CHECK-NEXT: prim.guard <[min(s0, s1) - 2*s0*s1 - 9223372036854775808]> is "nonzero"
// CHECK-NEXT: %0 = prim.slice %arg0 {dims = #prim.dims<[s0 - 1,0]>, strides = array<i64: -2, 1>} : <float32[s0,4]> -> <float32[floordiv(s0 + 1, 2),4]>
// CHECK-NEXT: %1 = prim.reduce %0 {axes = array<i64: 0>, origin = 7 : i64, reducer = "max"}
// CHECK-NEXT: %2 = prim.constant {literal = dense<-0.000000e+00> : tensor<bf16>} : <bfloat16[]>
// CHECK-NEXT: %3 = prim.loop_begin {dims = #prim.dims<[s0]>} : <int64[]>
// CHECK: %6 = prim.loop_end %3, %5
// CHECK: prim.return %7, %2
prim.program "round_trip" weights [2] {
^bb0(%x: !prim.tensor<float32[s0, 4]>, %n: !prim.tensor<int64[1]>, %w: !prim.tensor<float32[4]>):
  prim.symbol extent 0 of %x example 3 : <float32[s0, 4]>
  prim.symbol element 0 of %n example -2 : <int64[1]>
  prim.guard <[min(s1, s0) - 2*s1*s0 - 9223372036854775808]> is "nonzero"
  %odd = prim.slice %x {dims = #prim.dims<[s0 - 1, 0]>, strides = array<i64: -2, 1>}
      : <float32[s0, 4]> -> <float32[floordiv(s0 + 1, 2), 4]>
  %top = prim.reduce %odd {axes = array<i64: 0>, reducer = "max", origin = 7}
      : <float32[floordiv(s0 + 1, 2), 4]> -> <float32[4]>
  %zero = prim.constant {literal = dense<-0.0> : tensor<bf16>} : <bfloat16[]>
  %i = prim.loop_begin {dims = #prim.dims<[s0]>} : <int64[]>
  %state = prim.loop_state %top : <float32[4]> -> <float32[4]>
  %next = prim.mul %state, %w : <float32[4]>, <float32[4]> -> <float32[4]>
  %end = prim.loop_end %i, %next : <int64[]>, <float32[4]> -> <unknown[]>
  %last = prim.loop_result %end, %state : <unknown[]>, <float32[4]> -> <float32[4]>
  prim.return %last, %zero : !prim.tensor<float32[4]>, !prim.tensor<bfloat16[]>
}

// -----
// CHECK: 'prim.add' op has the wrong number of operands
prim.program "arity" {
  %0 = prim.add : <int8[]>
  prim.return
}

// -----
// CHECK: 'prim.iota' op has an unknown or malformed attribute 'axes'
prim.program "attribute" {
  %0 = prim.iota {axes = 1} : <int64[3]>
  prim.return
}

// -----
// CHECK: 'prim.constant' op needs a literal of its own type
prim.program "literal" {
  %0 = prim.constant {literal = dense<1> : tensor<2xi64>} : <int64[3]>
  prim.return
}

// -----
// CHECK: 'prim.program' op uses a symbol that it does not bind
prim.program "unbound" {
  %0 = prim.iota : <int64[s0]>
  prim.return
}
