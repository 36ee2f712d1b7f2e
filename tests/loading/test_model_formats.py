"""Models and input files in every form, and files that are mistaken for them."""

import gzip
import io
import json
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import clusterjit
from helpers import assert_close, parse, random, run_command

pytestmark = pytest.mark.needs("commands")

W, X = np.round(random(3, 20) * 8) / 8, random(2, 3)
MODEL = parse("(float[n,3] x) => (float[n,20] y) { y = MatMul(x, w) }", weights={"w": W})
BOM = b"\xef\xbb\xbf"


def saved(format, model=MODEL):
    return onnx.serialization.registry.get(format).serialize_proto(model)


def run(model):
    return clusterjit.InferenceSession(model, auto_jit="off").run(None, {"x": X})


@pytest.mark.parametrize("format", ["protobuf", "textproto", "json", "onnxtxt"])
def test_a_model_loads_in_each_format_whatever_its_name(format, tmp_path):
    path = tmp_path / "mon modèle.onnx"
    path.write_bytes(saved(format))
    assert_close(run(path), [X @ W])
    assert_close(run(saved(format)), [X @ W])
    assert "float32[1,20]" in run_command("clusterjit-run", path).stdout


@pytest.mark.parametrize("format", ["textproto", "json", "onnxtxt"])
def test_text_from_another_editor(format):
    comment = b"" if format == "json" else b"# A comment (((\n"
    assert_close(run(BOM + (b"\n " + comment + saved(format)).replace(b"\n", b"\r\n")), [X @ W])


def test_a_text_model_finds_its_external_data(tmp_path):
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    onnx.save(model, tmp_path / "m.json", save_as_external_data=True, size_threshold=0)
    assert json.loads((tmp_path / "m.json").read_text())["graph"]["initializer"][0]["external_data"]
    assert_close(run(tmp_path / "m.json"), [X @ W])


def test_a_binary_model_may_look_like_another_file():
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    model.producer_name = "ORTModule"
    assert model.SerializeToString()[4:8] == b"ORTM"
    assert_close(run(model), [X @ W])


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def zipped(member):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(member, pickle.dumps({}))

    return written(write)


def tarred(file):
    with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))


def safetensors(header_bytes):
    return struct.pack("<Q", header_bytes) + b'{"w":{}}'.ljust(header_bytes)


NOT_MODELS = {
    "Git LFS pointer": [b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"],
    "HTML page": [b"<!DOCTYPE html>\n<title>404</title>", b"\r\n<HTML><BODY>Denied</BODY></HTML>"],
    "XML document": [b'<?xml version="1.0"?><Error><Code>NoSuchKey</Code></Error>'],
    "PyTorch checkpoint.*torch.onnx.export": [
        zipped("archive/data.pkl"),
        pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2),  # How the older format starts.
    ],
    "Python pickle": [pickle.dumps({"weights": 1})],
    "safetensors": [safetensors(size) for size in (72, 0x108, 0x280)],
    "NumPy array": [written(lambda file: np.save(file, X))],
    "NumPy archive": [written(lambda file: np.savez(file, x=X))],
    "zip archive": [zipped("model.onnx")],
    "tar archive": [written(tarred)],
    "gzip": [gzip.compress(saved("protobuf"))],
    "ONNX Runtime's own format": [b"\x14\0\0\0ORTM\0\0"],
    "UTF-16": [saved("json").decode().encode("utf-16")],
    "JSON, but not an ONNX model": [b'{"error": "not found"}', saved("json")[:-20]],
    "text, not an ONNX model.*'Entry not found'": [b"Entry not found\nsorry"],
    "protobuf's text format: line 2": [b"ir_version: 10\ngrap {}"],
    "ONNX's text syntax": [saved("onnxtxt")[:-20], b"<ir_version: 99999999999999999999999>"],
    "nest too deeply": [b"<ir_version: 10> g (" + b"seq(" * 100_000],
    "too deep": [b"graph {" + b"node { attribute { g {" * 100_000],
    "no graph": [b"{}"],
}


@pytest.mark.parametrize("cause", NOT_MODELS)
def test_says_what_another_kind_of_file_is(cause, tmp_path):
    for content in NOT_MODELS[cause]:
        (tmp_path / "model.onnx").write_bytes(content)
        with pytest.raises(clusterjit.ModelError, match=f"model.onnx.*{cause}") as error:
            run(tmp_path / "model.onnx")
        assert len(str(error.value)) < 600 and "\n" not in str(error.value)


def test_input_files_in_any_layout_under_any_name(tmp_path):
    folder = tmp_path / "données d'été"
    folder.mkdir()
    model = parse(
        "(float[2,3] a, float[2,3] b, float[2,3] c, float d) => (float[2,3] y) "
        "{ y = Sum(a, b, c, d) }"
    )
    onnx.save(model, folder / "le modèle.json")
    np.save(folder / "à.npy", np.asfortranarray(X).astype(">f4"))
    onnx.save_tensor(numpy_helper.from_array(2 * X), folder / "b é.pb")
    np.savez_compressed(folder / "le reste.npz", c=np.asfortranarray(4 * X), d=np.float32(1))
    arguments = ["--input", "a=à.npy", "--input", "b=b é.pb", "--inputs", "le reste.npz"]
    arguments += ["--output", "résultat final.npz"]
    run_command("clusterjit", "run", "le modèle.json", *arguments, cwd=folder)
    assert_close(np.load(folder / "résultat final.npz")["y"], 7 * X + 1)


@pytest.mark.parametrize("format", ["json", "onnxtxt"])
def test_onnx_runtime_is_a_reference_for_a_text_model(format, tmp_path):
    (tmp_path / "model.onnx").write_bytes(saved(format))
    run_command("clusterjit", "check", tmp_path / "model.onnx", "--reference", "onnxruntime")
