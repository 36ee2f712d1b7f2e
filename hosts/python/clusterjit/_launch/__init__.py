"""Switches a whole application from ONNX Runtime to clusterjit, and accounts for its runs."""
