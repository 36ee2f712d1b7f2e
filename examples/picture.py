"""Draws the picture in the README: ./dev exec python examples/picture.py docs/clusters.svg"""

import sys

import onnx.parser

import clusterjit

# Scores some tokens, keeps the good ones and classifies them. How many are kept depends on the data.
MODEL = """
<ir_version: 10, opset_import: ["": 21]>
select (float[N,64] tokens, float[64] query, float[64,8] classes) => (float[?,8] labels)
<float threshold = {0.5}> {
    [score] scores = MatMul(tokens, query)
    [good] is_good = Greater(scores, threshold)
    [keep] kept = Compress<axis=0>(tokens, is_good)
    [classify] logits = MatMul(kept, classes)
    [normalize] labels = Softmax(logits)
}
"""

if __name__ == "__main__":
    clusterjit.draw(onnx.parser.parse_model(MODEL), sys.argv[1], rankdir="LR")
