"""Pickles of release 0.1.0 with non-default options load completely and predict as recorded.

`tests/common/stored_models/format1_options.py` defines the cases and generates the fixture.
"""

import contextlib
import lzma
import pickle
import pickletools
import pkgutil
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpuclust import accel
from tests.common.stored_models.format1_options import (
    CASES,
    FIXTURE_PATH,
    continue_fit,
    convert_to_plain,
    get_queries,
    record_attributes,
    split_inputs,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

FIXTURE_BYTES = lzma.decompress(FIXTURE_PATH.read_bytes())
FIXTURE = pickle.loads(FIXTURE_BYTES)
#: Tolerances are relative to the largest finite magnitude in the expected array.
TOLERANCE = 1e-4
#: Gradient descent amplifies the rounding differences between SIMD widths.
TOLERANCE_BY_CLASS = {"TSNE": 1e-3, "UMAP": 1e-3}

with_and_without_resaving = pytest.mark.parametrize("resave", [False, True], ids=["old", "resaved"])


def assert_matches(actual, expected, tolerance, path):
    """Compare nested plain values. A dictionary may have gained keys since the release."""
    if isinstance(expected, dict):
        assert expected.keys() <= actual.keys(), path
        for key in expected:
            assert_matches(actual[key], expected[key], tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, item in enumerate(expected):
            assert_matches(actual[index], item, tolerance, f"{path}[{index}]")
    elif (expected := np.asarray(expected)).dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        assert_allclose(actual, expected, 0, tolerance * scale, err_msg=path, strict=True)
    else:
        assert_array_equal(actual, expected, err_msg=path, strict=True)


def assert_predictions_match(model, query_rows, expected, tolerance):
    queries = get_queries(model, query_rows)
    for method, values in expected.items():
        assert_matches(convert_to_plain(queries[method]()), values, tolerance, method)


def load_case(name):
    """Return a case's model and its inputs, or skip the test if a package is missing."""
    for package in CASES[name].required_packages:
        pytest.importorskip(package)
    stored = FIXTURE["models"][name]["pickle"]
    if b"pyarrow" in stored:  # pandas stores string categories as Arrow arrays.
        pytest.importorskip("pyarrow")
    return pickle.loads(stored), split_inputs(FIXTURE["rows"], CASES[name].input_format)


@contextlib.contextmanager
def install_accelerator():
    accel.install()
    accel.calls(clear=True)
    try:
        yield
    finally:
        accel.uninstall()


def check_case(name, *, resave):
    model, (_, query_rows, batch) = load_case(name)
    record = FIXTURE["models"][name]
    tolerance = TOLERANCE_BY_CLASS.get(type(model).__name__, TOLERANCE)
    if resave:
        # An accelerated model converts its stored state on the first query.
        assert_predictions_match(model, query_rows, record["predictions"], tolerance)
        model = pickle.loads(pickle.dumps(model))
    assert_matches(record_attributes(model), record["attributes"], 1e-6, "attributes")
    assert clone(model).get_params().keys() == type(model)().get_params().keys()
    assert_predictions_match(model, query_rows, record["predictions"], tolerance)
    assert continue_fit(model, batch) == ("continued" in record)
    if expected := record.get("continued"):
        model = pickle.loads(pickle.dumps(model)) if resave else model
        assert_matches(record_attributes(model), expected["attributes"], tolerance, "continued")
        assert_predictions_match(model, query_rows, expected["predictions"], tolerance)


def test_fixture_covers_every_case_and_estimator():
    assert FIXTURE["models"].keys() == CASES.keys()
    class_paths = {case.class_path for case in CASES.values() if not case.is_accelerated}
    released = pickle.loads(FIXTURE_PATH.with_name("format1.pickle").read_bytes())
    assert {path.rpartition(".")[2] for path in class_paths} == set(released)


def test_fixture_holds_no_absolute_path():
    assert not re.findall(rb"(?:/[a-z][\w.-]{2,}){2,}|[A-Z]:\\\w{3,}\\", FIXTURE_BYTES)


@with_and_without_resaving
@pytest.mark.parametrize("name", [name for name in CASES if not CASES[name].is_accelerated])
def test_model_matches_the_release(name, resave):
    check_case(name, resave=resave)


@with_and_without_resaving
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].is_accelerated])
def test_accelerated_model_matches_the_release(name, resave):
    with install_accelerator():
        check_case(name, resave=resave)
        assert not [call for call in accel.calls() if call.reason]


# hdbscan's own `membership_vector` warns about the infinite lambda values of duplicate rows.
@pytest.mark.filterwarnings("ignore:(All-NaN slice|invalid value):RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].is_accelerated])
def test_accelerated_model_predicts_without_the_accelerator(name):
    model, (_, query_rows, batch) = load_case(name)
    expected = FIXTURE["models"][name]["unaccelerated_predictions"]
    assert_predictions_match(model, query_rows, expected, TOLERANCE)
    assert continue_fit(model, batch) == ("continued" in FIXTURE["models"][name])


@pytest.mark.parametrize(
    "name", ["gpuclust.manifold.UMAP-float32-0", "gpuclust.manifold.UMAP-sparse-0"]
)
def test_tolerance_detects_another_random_stream(name):
    model, (_, query_rows, _) = load_case(name)
    expected = {"transform": FIXTURE["models"][name]["predictions"]["transform"]}
    model.transform_seed += 1
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_predictions_match(model, query_rows, expected, 5 * TOLERANCE_BY_CLASS["UMAP"])


@pytest.mark.parametrize("path", FIXTURE["results"])
def test_result_loads_from_its_private_path_and_pickles_under_the_public_one(path):
    record = FIXTURE["results"][path]
    result = pickle.loads(record["pickle"])
    assert type(result) is pkgutil.resolve_name(f"gpuclust.{path}")
    resaved = pickle.dumps(result)
    strings = [value for _, value, _ in pickletools.genops(resaved) if isinstance(value, str)]
    paths = {value for value in strings if re.fullmatch(r"gpuclust[\w.:]*", value)}
    assert {name.partition(":")[0] for name in paths} == {f"gpuclust.{path.partition('.')[0]}"}
    for instance in (result, pickle.loads(resaved)):
        assert_matches(convert_to_plain(instance), record["attributes"], 0, path)
