"""Writes onnx's node cases into a folder, laid out as they were when its wheels shipped them."""

import json
import pathlib
import sys
import warnings

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests


def as_proto(value, info):
    if info.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, info.name)
    if info.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, info.name)
    array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    array = np.asarray(array)
    if not array.dtype.name.startswith("float6_"):
        return numpy_helper.from_array(array, info.name)
    # One code to an entry, which a release without these types can still read.
    number = helper.np_dtype_to_tensor_dtype(array.dtype)
    codes = array.view(np.uint8).ravel()
    return onnx.TensorProto(name=info.name, data_type=number, dims=array.shape, int32_data=codes)


def write(case, folder):
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    graph = case.model.graph
    for number, (inputs, outputs) in enumerate(case.data_sets):
        (data := folder / f"test_data_set_{number}").mkdir()
        for role, values, infos in [
            ("input", inputs, graph.input),
            ("output", outputs, graph.output),
        ]:
            for i, (value, info) in enumerate(zip(values, infos, strict=True)):
                (data / f"{role}_{i}.pb").write_bytes(as_proto(value, info).SerializeToString())


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # Cases overflow on purpose.
    for case in load_model_tests(kind="node"):
        write(case, pathlib.Path(sys.argv[1], case.name))
