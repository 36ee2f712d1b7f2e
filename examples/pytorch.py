"""Compiles a PyTorch module with clusterjit, and exports it to the folder that is named.

usage: pytorch.py [FOLDER]
"""

import pathlib
import sys

import torch

import clusterjit


def show(event: object) -> None:
    if isinstance(event, clusterjit.XlaJitCompilationActivity):
        source = "loaded from the cache" if event.used_persistent_cache else "compiled"
        print(f"{event.cluster_name} was {source} for {event.signature}")


def main(folder: pathlib.Path) -> None:
    layers = [torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)]
    model = torch.nn.Sequential(*layers).eval()

    compiled = torch.compile(
        model, backend="clusterjit", dynamic=True, options={"listeners": [show]}
    )
    with torch.no_grad():
        for rows in (5, 9, 17):
            x = torch.randn(rows, 32)
            torch.testing.assert_close(compiled(x), model(x))
    print("The results are eager PyTorch's.")

    report = clusterjit.torch.export(model, (x,), folder / "mlp.onnx")
    print("Wrote mlp.onnx, and mlp.xlsx with the sheets", ", ".join(report))


if __name__ == "__main__":
    main(pathlib.Path(*sys.argv[1:2]))
