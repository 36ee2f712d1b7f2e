"""Einsum plans: their quality, their export, the timed search and the command."""

import json
import pathlib
import string
import sys

import numpy as np
import onnx
import opt_einsum
import pytest

import clusterjit
from helpers import assert_close, onnxruntime_session, parse, random, run_command

CHAIN = "ij,jk,kl->il"
SHAPES = [(512, 16), (16, 512), (512, 8)]
OPERANDS = [random(*shape) for shape in SHAPES]
PLAIN_OPS = {"Transpose", "Reshape", "MatMul", "Mul", "ReduceSum"}


@pytest.fixture(autouse=True)
def no_plans():
    clusterjit.clear_einsum_cache()


def random_network(seed, operands):
    """Connected, with a few indices that are in the result, in three operands or in only one."""
    rng = np.random.default_rng(seed)
    holders = [[i, rng.integers(i)] for i in range(1, operands)]
    for _ in range(operands):
        holders.append(rng.choice(operands, rng.choice([1, 2, 2, 2, 3]), replace=False))
    letters = string.ascii_letters[: len(holders)]
    sizes = dict(zip(letters, map(int, rng.integers(2, 9, len(holders))), strict=True))
    terms = [
        "".join(letter for letter, held in zip(letters, holders, strict=True) if i in held)
        for i in range(operands)
    ]
    result = "".join(rng.choice(list(letters), rng.integers(4), replace=False))
    return f"{','.join(terms)}->{result}", [tuple(map(sizes.get, term)) for term in terms]


def peer_flops(equation, shapes, optimize):
    return opt_einsum.contract_path(equation, *shapes, shapes=True, optimize=optimize)[1].opt_cost


@pytest.mark.parametrize("seed", range(50))
def test_needs_little_more_than_opt_einsums_optimal_path(seed):
    equation, shapes = random_network(seed, 4 + seed % 5)
    plan = clusterjit.einsum_plan(equation, *shapes)
    assert plan.flops <= 1.1 * float(peer_flops(equation, shapes, "optimal"))
    # The count is not flattered: opt_einsum's own differs only by the sums that we take first.
    assert plan.flops <= peer_flops(equation, shapes, plan.path)
    assert plan.flops == sum(step.flops for step in plan.steps)


@pytest.mark.parametrize("seed", range(6))
def test_many_operands_need_no_more_than_opt_einsums_greedy_path(seed):
    equation, shapes = random_network(seed, 14 + 2 * seed)
    plan = clusterjit.einsum_plan(equation, *shapes)
    assert plan.flops <= peer_flops(equation, shapes, "greedy")


def test_describes_itself():
    plan = clusterjit.einsum_plan(CHAIN, *SHAPES)
    assert [(step.inputs, step.flops) for step in plan.steps] in (
        [((1, 2), 131072), ((0, 3), 131072)],
        [((2, 1), 131072), ((0, 3), 131072)],
    )
    assert (plan.path, plan.shape, plan.dtype) == ([(1, 2), (0, 1)], (512, 8), np.float32)
    assert plan.flops == peer_flops(CHAIN, SHAPES, plan.path)
    assert plan.naive_flops == 3 * 512 * 16 * 512 * 8
    assert plan.largest_intermediate == 16 * 8
    assert plan.chosen is plan.candidates[0] and plan.chosen.seconds is None
    assert plan.candidates[-1].cost > 10 * plan.chosen.cost
    assert "262,144" in str(plan) and "float32[512,16]" in repr(plan)
    assert clusterjit.einsum_plan(CHAIN, *SHAPES, optimize=False).largest_intermediate == 512 * 512


def test_a_plan_takes_other_types_and_layouts_but_not_other_shapes():
    plan = clusterjit.einsum_plan(CHAIN, *SHAPES)
    a, b, c = OPERANDS
    assert_close(plan(np.asfortranarray(a), b, c), a @ b @ c)
    assert_close(plan(a.astype(float), b, c), a.astype(float) @ b @ c, 1e-12)
    with pytest.raises(ValueError, match=r"operand 1 has shape \(512, 16\), not \(16, 512\)"):
        plan(a, a, c)
    with pytest.raises(ValueError, match="takes 3 operands, not 2"):
        plan(a, b)


def test_a_transposed_operand_is_read_in_place():
    plan = clusterjit.einsum_plan("ij,jk", OPERANDS[1].T, OPERANDS[0].T)
    assert plan.steps[0].equation == "ji,kj->ik"


@pytest.mark.parametrize("opset", [10, 12, 13, 21, onnx.defs.onnx_opset_version()])
def test_exports_a_valid_graph_of_plain_nodes(opset):
    equation = "bsnh,btnhx,tq,r->qrnsb"
    operands = [random(2, 3, 4, 5), random(2, 6, 4, 5, 3), random(6, 7), random(8)]
    model = clusterjit.einsum_plan(equation, *operands).to_onnx(opset=opset)
    onnx.checker.check_model(model, full_check=True)
    assert {node.op_type for node in model.graph.node} == PLAIN_OPS
    assert model.opset_import[0].version == opset
    feeds = {f"X{i}": operand for i, operand in enumerate(operands)}
    session = clusterjit.InferenceSession(model, auto_jit="off")
    assert_close(session.run(None, feeds), [np.einsum(equation, *operands)])


def test_an_exported_diagonal_ignores_what_lies_off_it():
    square = np.where(np.eye(3), 2, np.nan).astype(np.float32)
    model = clusterjit.einsum_plan("ii", square).to_onnx()
    assert onnxruntime_session(model).run(None, {"X0": square}) == [6]


@pytest.mark.parametrize(
    ("dtype", "opset", "message"),
    [("f4", 9, "opset 10 or later"), ("f4", 99, "the newest opset"), ("c8", 18, "complex")],
)
def test_explains_what_it_cannot_export(dtype, opset, message):
    with pytest.raises(ValueError, match=message):
        clusterjit.einsum_plan(CHAIN, *SHAPES, dtype=dtype).to_onnx(opset)


@pytest.mark.parametrize("opset", [12, 21])
@pytest.mark.parametrize(
    ("equation", "declared", "shapes"),
    [
        ("bsnh,btnh->bnts", "B,S,4,5 B,?,4,5", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("...ij,...jk", "?,?,2,J ?,J,3", [(3, 1, 2, 4), (5, 4, 3)]),
        ("abcd,dcef,e->fba", "A,B,C,D D,C,E,F E", [(2, 3, 4, 5), (5, 4, 6, 7), (6,)]),
        ("iji,jk,l->lk", "N,3,N 3,1 L", [(4, 3, 4), (3, 1), (2,)]),
        ("ij->ij", "2,N", [(2, 3)]),
    ],
)
def test_optimize_decomposes_nodes_of_open_sizes(equation, declared, shapes, opset):
    feeds = {f"x{i}": random(*shape, seed=i) for i, shape in enumerate(shapes)}
    want = np.einsum(equation, *feeds.values())
    inputs = ", ".join(f"float[{dims}] x{i}" for i, dims in enumerate(declared.split()))
    model = parse(
        f"""({inputs}) => (float[{",".join("?" * want.ndim)}] y) {{
          y = Einsum<equation = "{equation}">({", ".join(feeds)})
        }}""",
        opset=opset,
    )
    plain = clusterjit.optimize(model, decompose_einsum=True).model
    assert "Einsum" not in {node.op_type for node in plain.graph.node}
    assert_close(onnxruntime_session(plain).run(None, feeds), [want])


def timed_plan(**options):
    """And how many compiles it took."""
    clusterjit.clear_einsum_cache()
    events = []
    with clusterjit.add_listener(events.append):
        plan = clusterjit.einsum_plan(
            "ij,jk,k->i", (9, 8), (8, 7), (7,), strategy="timed", **options
        )
    return plan, sum(isinstance(event, clusterjit.XlaJitCompilationActivity) for event in events)


def test_the_timed_search_runs_once_for_a_machine(cache_dir):
    plan, compiles = timed_plan()
    times = [candidate.seconds for candidate in plan.candidates]
    assert compiles == len(times) > 1 and 0 < plan.chosen.seconds <= 1.03 * min(times)
    a, b, c = random(9, 8), random(8, 7), random(7)
    assert_close(plan(a, b, c), a @ b @ c)
    again, compiles = timed_plan()
    assert compiles == 0 and again.steps == plan.steps
    assert [c.seconds for c in again.candidates] == pytest.approx(times, rel=1e-4)
    assert timed_plan(threads=3)[1] > 0 and timed_plan(cache=False)[1] > 0
    assert len(list(cache_dir.glob("*.clusterjit-plan"))) == 2
    assert "einsum ij,jk,k->i" in run_command("clusterjit", "cache", "list").stdout


def test_the_timed_search_skips_hopeless_candidates():
    for _ in range(2):
        clusterjit.clear_einsum_cache()
        plan = clusterjit.einsum_plan(CHAIN, *SHAPES, strategy="timed")
        timed = {candidate.flops for candidate in plan.candidates if candidate.seconds}
        assert timed == {plan.flops} and len(plan.candidates) > 2
        assert "  -  ij,jk->ik" in str(plan)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"e-0", b"e+0", 1)],
    ids=["empty", "cut", "changed"],
)
def test_a_damaged_record_is_timed_again_and_replaced(cache_dir, damage, caplog):
    timed_plan()
    (path,) = cache_dir.glob("*.clusterjit-plan")
    path.write_bytes(damage(path.read_bytes()))
    assert timed_plan()[1] > 0 and "is timed again" in caplog.text
    assert timed_plan()[1] == 0


def einsum_command(*arguments, **keywords):
    return run_command("clusterjit", "einsum", *arguments, **keywords)


def test_the_command_prints_times_exports_and_draws(tmp_path):
    shapes = ["--shapes", "512x16,16x512,512x8"]
    files = ["--output", tmp_path / "m.onnx", "--opset", 13, "--draw", tmp_path / "m.dot"]
    printed = einsum_command(CHAIN, *shapes, "--time", *files).stdout
    assert str(clusterjit.einsum_plan(CHAIN, *SHAPES)) in printed and "Later calls" in printed
    assert [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node] == ["MatMul"] * 2
    assert "MatMul" in (tmp_path / "m.dot").read_text()
    result = json.loads(einsum_command(CHAIN, *shapes, "--path", "0:1,0:1", "--json").stdout)
    assert result["largest_intermediate"] == 512 * 512 and result["path"] == [[0, 1], [0, 1]]


@pytest.mark.parametrize(
    ("shapes", "status", "message"),
    [("2x3,4x5", 1, "index 'j' has size 4 in operand 1"), ("2x-3,3", 2, "not a list of shapes")],
)
def test_the_command_explains_bad_shapes(shapes, status, message):
    assert message in einsum_command("ij,jk", "--shapes", shapes, status=status).stderr


def test_the_benchmark_times_some_cases_and_joins_saved_runs(tmp_path):
    def bench(*arguments, **keywords):
        command = [sys.executable, "-m", "benchmarks", "equations", *arguments]
        return run_command(*command, cwd=pathlib.Path(__file__).parents[2], **keywords).stdout

    engines = "clusterjit,timed,numpy,opt_einsum,onnxruntime"
    saved = tmp_path / "run.json"
    printed = bench("matmul_4", "--engines", engines, "--seconds", 0, "--json", saved)
    single, double = json.loads(saved.read_text())["equations"]
    assert (single["dtype"], double["dtype"], single["failures"]) == ("float32", "float64", {})
    times = single["seconds"]
    ratio = min(times[peer] for peer in engines.split(",")[2:]) / times["clusterjit"]
    assert f"{ratio:.2f}×" in printed
    assert bench("--from", saved, saved) == printed
