"""ONNX Runtime's Python interface, on clusterjit. `clusterjit.ort` is the reverse."""
