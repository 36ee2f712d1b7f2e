workspace(name = "clusterjit")

load("//third_party:offline.bzl", "offline_defaults")

offline_defaults()

load("//third_party:sdk.bzl", "sdk_repository")

sdk_repository(name = "sdk")

load("//third_party:python.bzl", "python_repository")

python_repository(name = "python")

load("//third_party:onnxruntime.bzl", "onnxruntime_repository")

onnxruntime_repository(name = "onnxruntime")

load("//runtime:compiler_identity.bzl", "compiler_identity_repository")

compiler_identity_repository(name = "compiler_identity")
