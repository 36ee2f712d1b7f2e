"""A small transformer encoder with seeded weights, for any batch size and length.

usage: transformer.py FILE.onnx
"""

import sys

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

VOCABULARY, MAX_LENGTH, WIDTH, HEADS, HIDDEN, LAYERS = 1000, 256, 128, 4, 512, 2

GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
transformer (int64[batch, length] tokens) => (float[batch, {width}] embedding)
<int64[1] zero = {{0}}, int64[1] one = {{1}}, float scale = {{{scale}}},
 int64[4] split_heads = {{0, 0, {heads}, {head_width}}}, int64[3] join_heads = {{0, 0, {width}}}> {{
  count = Shape<start = 1>(tokens)
  positions = Slice(position_table, zero, count)
  words = Gather(word_table, tokens)
  x0 = Add(words, positions)
  {layers}
  embedding = ReduceMean<keepdims = 0>(x{last}, one)
}}
"""

# "@" stands for the layer's number.
LAYER = """
  n@ = LayerNormalization(x@, gain_attention@)
  q@ = MatMul(n@, w_query@)  qs@ = Reshape(q@, split_heads)  qh@ = Transpose<perm = [0,2,1,3]>(qs@)
  k@ = MatMul(n@, w_key@)  ks@ = Reshape(k@, split_heads)  kh@ = Transpose<perm = [0,2,3,1]>(ks@)
  v@ = MatMul(n@, w_value@)  vs@ = Reshape(v@, split_heads)  vh@ = Transpose<perm = [0,2,1,3]>(vs@)
  scores@ = MatMul(qh@, kh@)  scaled@ = Mul(scores@, scale)  weights@ = Softmax(scaled@)
  mixed@ = MatMul(weights@, vh@)  heads@ = Transpose<perm = [0,2,1,3]>(mixed@)
  joined@ = Reshape(heads@, join_heads)  attended@ = MatMul(joined@, w_out@)
  r@ = Add(x@, attended@)
  m@ = LayerNormalization(r@, gain_mlp@)
  up@ = MatMul(m@, w_up@)  biased@ = Add(up@, bias@)  h@ = Gelu(biased@)  down@ = MatMul(h@, w_down@)
  x{next} = Add(r@, down@)
"""

LAYER_WEIGHTS = {
    "gain_attention": (WIDTH,),
    "w_query": (WIDTH, WIDTH),
    "w_key": (WIDTH, WIDTH),
    "w_value": (WIDTH, WIDTH),
    "w_out": (WIDTH, WIDTH),
    "gain_mlp": (WIDTH,),
    "w_up": (WIDTH, HIDDEN),
    "bias": (HIDDEN,),
    "w_down": (HIDDEN, WIDTH),
}


def build(seed: int = 0) -> onnx.ModelProto:
    text = GRAPH.format(
        width=WIDTH,
        heads=HEADS,
        head_width=WIDTH // HEADS,
        scale=(WIDTH // HEADS) ** -0.5,
        layers="".join(LAYER.format(next=i + 1).replace("@", str(i)) for i in range(LAYERS)),
        last=LAYERS,
    )
    model = onnx.parser.parse_model(text)
    shapes: dict[str, tuple[int, ...]] = {
        "word_table": (VOCABULARY, WIDTH),
        "position_table": (MAX_LENGTH, WIDTH),
        **{f"{name}{i}": shape for i in range(LAYERS) for name, shape in LAYER_WEIGHTS.items()},
    }
    rng = np.random.default_rng(seed)
    for name, shape in shapes.items():
        values = rng.standard_normal(shape) * (shape[0] ** -0.5 if name.startswith("w_") else 1)
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    onnx.checker.check_model(model, full_check=True)
    return model


if __name__ == "__main__":
    onnx.save(build(), sys.argv[1])
