"""The torch.compile backend and the exporter, against eager PyTorch."""

import gc
import re
import weakref

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import Events, assert_close, onnxruntime_session

pytestmark = pytest.mark.needs("frameworks")


@pytest.fixture
def torch():
    """Imported late, since collecting the tests should not wait for it."""
    import torch

    torch.manual_seed(0)
    with torch.no_grad():
        yield torch
    torch.compiler.reset()


def compile_with_events(torch, model, dynamic=None, **options):
    events = Events()
    options["listeners"] = [events]
    return torch.compile(model, backend="clusterjit", dynamic=dynamic, options=options), events


def assert_same(torch, got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5, check_stride=True)


def test_a_convolutional_network(torch):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(3, 7, 3), nn.BatchNorm2d(7), nn.ReLU(True), nn.MaxPool2d(2))
    model[1].running_mean.normal_()
    model = model.eval().to(memory_format=torch.channels_last)
    compiled, events = compile_with_events(torch, model, max_hot_shapes=3)
    with torch.inference_mode():
        x = torch.randn(2, 3, 11, 13).contiguous(memory_format=torch.channels_last)
        assert_same(torch, compiled(x), model(x))
    (clustering,), (compilation,) = events.clusterings, events.compilations
    assert clustering.options["max_hot_shapes"] == "3"
    assert clustering.options["threads"] == str(torch.get_num_threads())
    assert compilation.signature.count(":") == 1  # The parameters and buffers are weights.
    assert not events.remarks and not clustering.summary.unclustered_node_count


def test_attention_is_compiled_once_for_all_shapes(torch):
    def attend(x, offset):
        halves = torch.stack([x.split([16, 16], -1)[1], x[..., :16]]).unbind()
        q, k = (half.view(x.shape[0], x.shape[1], 2, 8).transpose(1, 2) for half in halves)
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, q, is_causal=True)
        return mixed.transpose(1, 2).reshape(x.shape[0], x.shape[1], -1) + offset, x.shape[1] * 2

    compiled, events = compile_with_events(torch, attend, dynamic=True, compile_mode="dynamic")
    for batch, length, offset in [(3, 5, 7), (4, 9, 8), (5, 33, 11)]:
        x = torch.randn(batch, length, 32)
        assert_same(torch, compiled(x, offset), attend(x, offset))
    assert [event.symbolic for event in events.compilations] == [True]

    # Unlike torch.compile, the exporter assumed that the integer is not negative.
    assert_same(torch, compiled(x, -3), attend(x, -3))
    assert len(events.clusterings) == 2 and not events.remarks


def test_the_fast_path_of_pytorchs_own_transformer(torch):
    options = {"batch_first": True, "dim_feedforward": 24}
    first = torch.nn.TransformerEncoderLayer(16, 2, **options).eval()
    second = torch.nn.TransformerEncoderLayer(16, 4, activation="gelu", norm_first=True, **options)
    second.eval()
    for parameter in [*first.parameters(), *second.parameters()]:
        parameter.normal_(std=0.3)

    def encode(x, padding, causal):
        x = second(first(x, src_key_padding_mask=padding), src_mask=causal)
        return first.self_attn(x, x, x, key_padding_mask=padding)

    compiled, events = compile_with_events(torch, encode)
    padding = torch.arange(5) > torch.tensor([[2], [4], [3]])
    inputs = (torch.randn(3, 5, 16), padding, torch.ones(5, 5, dtype=torch.bool).triu(1))
    assert_same(torch, compiled(*inputs), encode(*inputs))
    assert events.compilations and not events.remarks


def test_follows_changes_to_the_weights(torch):
    model, other = torch.nn.Linear(19, 23), torch.nn.Linear(19, 23)
    compiled, events = compile_with_events(torch, lambda module, x: module(x))
    x = torch.randn(5, 19)

    def check(module):
        assert_same(torch, compiled(module, x), module(x))
        return len(events.clusterings)

    assert [check(model), check(other), check(model), check(other)] == [1, 2, 2, 2]
    model.weight[3, 4] = 9
    assert check(model) == 3
    model.weight.data += 1
    assert check(model) == 4
    model.weight.data = torch.randn(23, 19)
    assert check(model) == 5
    for _ in range(5):
        model.weight.mul_(0.9)
        sessions = check(model)
    assert sessions == 6 and "keep changing" in events.remarks[0].debug_information
    assert [event.used_persistent_cache for event in events.compilations].count(False) == 2

    memory = weakref.ref(other.weight.untyped_storage())
    del other
    gc.collect()
    assert memory() is None


def test_mutation_and_views_behave_as_in_pytorch(torch):
    def step(state, x):
        state.add_(x.to(torch.bfloat16))
        y = (x.t() * 2).tanh()
        return y, y[1], state > 0, x[0]

    compiled, events = compile_with_events(torch, step)
    x, state = torch.randn(4, 6), torch.ones(4, 6, dtype=torch.bfloat16)
    eager_state = state.clone()
    got = compiled(state, x)
    assert_same(torch, (got, state), (step(eager_state, x), eager_state))
    got[1].zero_()
    assert not got[0][1].any() and got[3].data_ptr() == x.data_ptr()
    assert events.compilations and not events.remarks
    x.resize_(100, 6)


def test_tensors_are_not_copied(torch):
    from clusterjit.torch._tensors import to_array, to_tensor

    for dtype in (torch.float32, torch.bfloat16, torch.bool):
        tensor = torch.ones(3, 5, dtype=dtype)
        back = to_tensor(to_array(tensor))
        assert (back.data_ptr(), back.dtype) == (tensor.data_ptr(), dtype)


def test_bad_inputs_raise_pytorchs_errors(torch):
    table = torch.randn(9, 4)

    def look_up(ids):
        assert (ids != 3).all(), "no threes"
        return torch.nn.functional.embedding(ids, table).tanh()

    compiled, events = compile_with_events(torch, look_up)
    with pytest.raises(IndexError):
        compiled(torch.tensor([1, 9]))
    with pytest.raises(RuntimeError, match="no threes"):
        compiled(torch.tensor([1, 3]))
    assert_same(torch, compiled(torch.tensor([1, 8])), table[[1, 8]].tanh())
    assert events.compilations and not events.remarks


def test_what_onnx_would_tolerate_raises_as_in_pytorch(torch):
    def compute(table, ids, divisor):
        return torch.nn.functional.embedding(ids, table), ids // divisor

    compiled, events = compile_with_events(torch, compute)
    table, ids = torch.randn(9, 4), torch.tensor([1, 8])
    with pytest.raises(IndexError):
        compiled(table, -ids, ids)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(table, ids, ids - 1)
    assert_same(torch, compiled(table, ids, -ids), compute(table, ids, -ids))
    assert events.compilations and not events.remarks


def test_translations_that_the_exporter_gets_wrong(torch):
    functional = torch.nn.functional

    def everything(x):
        left_padded = torch.ones(6, 6).tril().bool() & (torch.arange(6) >= 2)
        groups, members = torch.tensor([0, 0, 1]), x[0, 0, 0, :3]
        return [
            functional.scaled_dot_product_attention(x, x, x, attn_mask=left_padded),
            functional.avg_pool2d(x, 2, divisor_override=1),
            torch.zeros(2).scatter_reduce(0, groups, members, "mean", include_self=False),
            torch.log1p(x * 1e-8) * 1e8,
        ]

    compiled, events = compile_with_events(torch, everything)
    x = torch.randn(1, 2, 6, 8)
    assert_same(torch, compiled(x), everything(x))
    assert events.compilations and not events.remarks


@pytest.mark.filterwarnings("ignore:var.*degrees of freedom")
def test_every_trusted_op_computes_what_eager_does(torch, monkeypatch):
    import torch_sweep

    from clusterjit.torch import _checked, _graphs

    seen = set()

    def watch(node):
        seen.add(_checked.name_of(node.target))
        return _checked.why_unfaithful(node)

    monkeypatch.setattr(_graphs, "why_unfaithful", watch)
    for group in torch_sweep.GROUPS.values():
        assert list(torch_sweep.compare(group.cases, group, torch_sweep.Variant())) == []
    assert seen == _checked.CHECKED


def test_unfaithful_translations_are_left_to_pytorch(torch):
    import torch_cases
    import torch_sweep

    tensors = torch_sweep.operands("ordinary")
    for case, reason in torch_cases.DECLINED.items():
        (got,), (remark,) = torch_sweep.run([case], [tensors])
        want = torch_sweep.function_of([case])(**tensors)
        torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
        assert reason in remark, case


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda torch, x: x + torch.rand(3, 3), "random generator"),
        (lambda torch, x: torch.fft.fft(x).abs(), "complex64"),
        (lambda torch, x: torch.linalg.eigvalsh(x @ x.t()), "not been checked"),
    ],
)
def test_falls_back_to_eager_with_a_remark(torch, function, reason, caplog):
    compiled, events = compile_with_events(torch, function)
    x = torch.randn(3, 3)
    for seed in range(2):
        torch.manual_seed(seed)
        got = compiled(torch, x)
        torch.manual_seed(seed)
        assert_same(torch, got, function(torch, x))
    (remark,) = events
    assert remark.warning == remark.UNIMPLEMENTED_OPERATION
    assert re.search(reason, remark.debug_information) and re.search(reason, caplog.text)


def test_training_stays_with_pytorch(torch):
    model = torch.nn.Linear(3, 2)
    with clusterjit.add_listener(events := Events()), torch.enable_grad():
        torch.compile(model, backend="clusterjit")(torch.ones(4, 3)).sum().backward()
    assert torch.equal(model.weight.grad, torch.full((2, 3), 4.0))
    assert ["no_grad" in event.debug_information for event in events] == [True]


def test_refuses_a_bad_option(torch):
    compiled, _ = compile_with_events(torch, lambda x: x + 1, thraeds=2)
    with pytest.raises(Exception, match="did you mean 'threads'"):
        compiled(torch.ones(2))


def test_the_example_compiles_and_exports(torch, tmp_path, capsys):
    import pytorch

    pytorch.main(tmp_path)
    assert "cluster_0 was compiled" in capsys.readouterr().out
    assert sorted(file.name for file in tmp_path.iterdir()) == ["mlp.onnx", "mlp.xlsx"]


def test_exports_dynamic_shapes_and_returns_the_report(torch, tmp_path):
    class Model(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.t().t()).relu()

    model, path = Model(19, 23).eval(), tmp_path / "m.onnx"
    options = {"dynamic_shapes": [{0: "rows"}], "optimize": False}
    report = clusterjit.torch.export(model, (torch.randn(4, 19),), path, **options)
    assert report["stats"]
    assert "Transpose" not in [node.op_type for node in onnx.load(path).graph.node]
    x = torch.randn(7, 19)
    assert_close(onnxruntime_session(path).run(None, {"x": np.asarray(x)}), [model(x).numpy()])


def test_a_failed_export_leaves_no_file(torch, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x)

    with pytest.raises(clusterjit.ModelError, match="eigh"):
        clusterjit.torch.export(Model().eval(), (torch.eye(3),), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
