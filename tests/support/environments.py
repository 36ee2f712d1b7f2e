"""Python environments that are made of the packages of others."""

import pathlib
import sys
import sysconfig
import venv


def python_with(folder, *package_folders, onnxruntime):
    """A Python that has this one's packages and those in the folders, with or without ONNX Runtime."""
    venv.create(folder, symlinks=True)
    site = folder / f"lib/python{sysconfig.get_python_version()}/site-packages"
    for source in (*package_folders, sysconfig.get_path("purelib")):
        for entry in pathlib.Path(source).iterdir():
            is_wanted = onnxruntime or not entry.name.startswith("onnxruntime")
            if is_wanted and not (site / entry.name).exists():
                (site / entry.name).symlink_to(entry)
    return folder / "bin" / pathlib.Path(sys.executable).name
