"""The newest release of onnx, for tests that declare the need "onnx". It runs in a subprocess."""

import os
import pathlib
import pickle
import tempfile

from helpers import run_python

FOLDER = pathlib.Path(os.environ["CLUSTERJIT_TOOLCHAIN"], "onnx")


def environment():
    """In which `import onnx` finds it."""
    paths = [FOLDER / "site", *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}


def reference_outputs(ops):
    """What its reference implementation gives for each of these `single_op.Op`s."""
    source = """if True:
        import pathlib, pickle, sys
        from onnx.reference import ReferenceEvaluator
        path = pathlib.Path(sys.argv[1])
        jobs = pickle.loads(path.read_bytes())
        path.write_bytes(pickle.dumps([ReferenceEvaluator(m).run(None, x) for m, x in jobs]))"""
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "jobs")
        path.write_bytes(pickle.dumps([(op.model.SerializeToString(), op.feeds) for op in ops]))
        run_python(source, path, env=environment())
        return pickle.loads(path.read_bytes())
