"""The ai.onnx.ml domain: scikit-learn's models as skl2onnx exports them, and ops on their own."""

import functools
import importlib
from statistics import NormalDist

import numpy as np
import pytest

import clusterjit
from helpers import assert_close, assert_matches_onnxruntime, parse, random
from single_op import Op, floats, ints, strings

MlOp = functools.partial(Op, domain="ai.onnx.ml", opset=3)
X = random(300, 6)
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2] - 0.3 * X[:, 5]
TARGETS = {
    "number": SIGNAL,
    "two": (SIGNAL > 0).astype(np.int64),
    "four": np.array(["w", "x", "y", "z"])[np.digitize(SIGNAL, [-1, 0, 1])],
}
UNSEEN = random(301, 6, seed=1)


def export(estimator, **options):
    import skl2onnx

    return skl2onnx.to_onnx(estimator, X[:1], target_opset={"": 18, "ai.onnx.ml": 3}, **options)


def test_random_forest_pipeline_agrees_with_scikit_learn():
    from sklearn import ensemble, impute, pipeline, preprocessing

    forest = ensemble.RandomForestClassifier(21, random_state=0)
    steps = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), forest)
    steps.fit(np.where(X > 1.5, np.nan, X), TARGETS["four"])
    x = np.where(UNSEEN > 1.5, np.nan, UNSEEN)
    session = clusterjit.InferenceSession(export(steps))
    for rows in (x, x[:1]):
        labels, maps = session.run(None, {"X": rows})
        chances = np.array([[row[name] for name in steps.classes_] for row in maps])
        assert_close(chances, steps.predict_proba(rows), 1e-6)
        assert [row[label] for row, label in zip(maps, labels, strict=True)] == list(chances.max(1))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("name", "target", "parameters"),
    [
        ("ensemble.RandomForestClassifier", "two", {"n_estimators": 7}),
        ("ensemble.ExtraTreesRegressor", "number", {"n_estimators": 7}),
        ("ensemble.GradientBoostingClassifier", "two", {"n_estimators": 7}),
        ("ensemble.GradientBoostingClassifier", "four", {"n_estimators": 7}),
        ("ensemble.GradientBoostingRegressor", "number", {"n_estimators": 7}),
        ("ensemble.AdaBoostClassifier", "four", {"n_estimators": 3}),
        ("ensemble.IsolationForest", "number", {"n_estimators": 3}),
        ("linear_model.LogisticRegression", "two", {}),
        ("linear_model.LogisticRegression", "four", {}),
        ("linear_model.Ridge", "number", {}),
        ("naive_bayes.GaussianNB", "four", {}),
        ("neighbors.KNeighborsRegressor", "number", {}),
        ("svm.SVC", "two", {"kernel": "poly"}),
        ("svm.SVC", "two", {"probability": True}),
        ("svm.SVC", "four", {"probability": True}),
        ("svm.SVC", "four", {"kernel": "sigmoid"}),
        ("svm.SVR", "number", {}),
        ("svm.OneClassSVM", "number", {}),
        ("preprocessing.Normalizer", "number", {"norm": "l1"}),
        ("preprocessing.KBinsDiscretizer", "number", {"encode": "onehot-dense"}),
    ],
)
def test_exported_model_matches_onnxruntime(name, target, parameters):
    module, kind = name.split(".")
    estimator = getattr(importlib.import_module(f"sklearn.{module}"), kind)(**parameters)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    assert_matches_onnxruntime(export(estimator.fit(X, TARGETS[target])), {"X": UNSEEN})


def stumps(x, modes=("BRANCH_LEQ",), **overrides):
    """One tree for each mode, which tests feature 0 against 1 and votes for its own target."""
    trees = range(len(modes))
    attributes = {
        "n_targets": len(modes),
        "nodes_treeids": [tree for tree in trees for _ in range(3)],
        "nodes_nodeids": [0, 1, 2] * len(modes),
        "nodes_modes": [name for mode in modes for name in (mode, "LEAF", "LEAF")],
        "nodes_featureids": [0, 0, 0] * len(modes),
        "nodes_values": [1.0, 0.0, 0.0] * len(modes),
        "nodes_truenodeids": [1, 0, 0] * len(modes),
        "nodes_falsenodeids": [2, 0, 0] * len(modes),
        "target_treeids": [tree for tree in trees for _ in range(2)],
        "target_nodeids": [1, 2] * len(modes),
        "target_ids": [tree for tree in trees for _ in range(2)],
        "target_weights": [weight / (tree + 1) for tree in trees for weight in (0.75, 0.125)],
    }
    return MlOp("TreeEnsembleRegressor", x, **attributes | overrides)


MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
EDGES = floats(0, 1, 2, np.nan, -np.inf, np.inf).reshape(-1, 1)


@pytest.mark.parametrize(
    "op",
    [
        stumps(EDGES, MODES),
        stumps(EDGES, MODES, nodes_missing_value_tracks_true=[1] * 18),
        *(stumps(EDGES, MODES, aggregate_function=f, target_ids=[0, 1, 1] * 4) for f in ("AVERAGE", "MIN", "MAX")),
        *(stumps(EDGES, MODES, post_transform=t) for t in ("SOFTMAX", "LOGISTIC")),
        stumps(EDGES, MODES, post_transform="SOFTMAX_ZERO", n_targets=7),
        MlOp("SVMRegressor", X, coefficients=list(map(float, X[0])), rho=[0.5], kernel_params=[0.0, 0.0, 0.0]),
        MlOp("Scaler", ints([1, 2], [3, 4]), offset=[1.0, 0.5], scale=[2.0, 3.0]),
        MlOp("Imputer", ints([1, -1], [-1, 4]), imputed_value_int64s=[8, 9], replaced_value_int64=-1),
        *(MlOp("Normalizer", floats([1, -4, 2], [0, 0, 0]), norm=norm) for norm in ("MAX", "L1", "L2")),
        MlOp("FeatureVectorizer", X[:, :2], X, inputdimensions=[3, 4]),
        MlOp("ArrayFeatureExtractor", strings("a", "b", "c"), ints([2], [0])),
        MlOp("OneHotEncoder", strings(["b", "q"]), cats_strings=["a", "b"]),
        MlOp("OneHotEncoder", floats(3.7, 5), cats_int64s=[5, 3]),
        MlOp("CategoryMapper", ints(7, 8), cats_int64s=[7], cats_strings=["seven"], default_string="?"),
        MlOp("LabelEncoder", strings("b", "q"), opset=1, classes_strings=["a", "b"], default_int64=-5),
        MlOp("LabelEncoder", floats(np.nan, 1.5, 2), opset=4, keys_floats=[1.5, np.nan], values_int64s=[3, 4]),
    ],
    ids=repr,
)  # fmt: skip
def test_matches_onnxruntime(op):
    op.matches_onnxruntime()


def test_two_classes_may_share_one_linear_score():
    scores = X @ X[0] + np.float32(0.5)
    MlOp(
        "LinearClassifier",
        X,
        outputs=2,
        coefficients=X[0].tolist(),
        intercepts=[0.5],
        classlabels_strings=["no", "yes"],
    ).gives(strings("no", "yes")[(scores > 0).astype(int)], np.stack([-scores, scores], 1))


def test_probit_is_the_normal_quantile():
    chances = floats(1e-30, 0.01, 0.5, 0.6, 0.999).reshape(-1, 1)
    want = floats(*([NormalDist().inv_cdf(float(p))] for (p,) in chances))
    MlOp("LinearRegressor", chances, coefficients=[1.0], post_transform="PROBIT").gives(want)


@pytest.mark.parametrize(
    ("node", "feed"),
    [
        ("DictVectorizer<int64_vocabulary=[5, 1, 3]>", {3: 0.5, 5: 2.0}),
        ("CastMap", {3: 0.5, 1: 2.0}),
        ('CastMap<map_form="SPARSE", max_map=5>', {3: 0.5, 1: 2.0}),
    ],
)
def test_maps_become_tensors(node, feed):
    graph = f"(map(int64, float) x) => (float[1,?] y) {{ y = ai.onnx.ml.{node}(x) }}"
    assert_matches_onnxruntime(parse(graph, domains={"ai.onnx.ml": 3}), {"x": feed})


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (stumps(EDGES, nodes_truenodeids=[0, 0, 0]), "cycle"),
        (stumps(EDGES, nodes_falsenodeids=[9, 0, 0]), "does not exist"),
        (stumps(EDGES, nodes_featureids=[4, 0, 0]), "reads 5 features"),
        (stumps(EDGES, target_ids=[0, 1]), "target 1 is out of range"),
        (stumps(EDGES, nodes_values=[1.0]), "differ in length"),
        (MlOp("LinearRegressor", X, coefficients=[1.0, 2.0]), "reads 2 features"),
        (MlOp("Scaler", X, offset=[1.0, 2.0], scale=[1.0]), "one for each feature"),
        (MlOp("OneHotEncoder", ints(4), cats_int64s=[5], zeros=0), "unknown category"),
        (MlOp("ArrayFeatureExtractor", X, ints(6)), "out of range"),
        (MlOp("ZipMap", X, classlabels_int64s=[1, 2]), "column for each"),
    ],
    ids=repr,
)
def test_bad_input_names_the_node(op, message):
    op.fails(message)


@pytest.mark.parametrize(
    ("trees", "classes", "leaf"), [(10, 2, 1), (6, 2, 1), (30, 2, 1), (6, 3, 1), (3, 3, 3)]
)
def test_a_tied_forest_gives_the_first_class(trees, classes, leaf):
    from sklearn import ensemble

    x = random(2300, 6)
    labels = np.argmax(x[:300, :classes] + random(300, classes, seed=1), axis=1)
    forest = ensemble.RandomForestClassifier(trees, min_samples_leaf=leaf, random_state=0)
    forest.fit(x[:300], labels)
    model = export(forest, options={"zipmap": False})
    got, scores = clusterjit.InferenceSession(model).run(None, {"X": x[300:]})
    # scikit-learn's own sums of fractions round too.
    want = forest.predict_proba(x[300:]).round(12)
    assert (np.sort(want)[:, -1] == np.sort(want)[:, -2]).any()
    np.testing.assert_array_equal(got, want.argmax(axis=1))
    np.testing.assert_array_equal(got, scores.argmax(axis=1))
