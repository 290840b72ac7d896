"""The benchmark suite covers the public API, and reports failures and regressions."""

import importlib
import inspect
import pkgutil
import time

import gpuclust
from bench.suite import report, timing
from bench.suite.features import FEATURES, TRANSFORM, make_sklearn_feature


def list_public_features():
    for package in pkgutil.iter_modules(gpuclust.__path__):
        # The accelerator is an interface to the other packages, and computes nothing itself.
        if not package.name.startswith("_") and package.name != "accel":
            module = importlib.import_module(f"gpuclust.{package.name}")
            yield from (
                (f"{package.name}.{name}", getattr(module, name)) for name in module.__all__
            )


def test_nothing_public_is_missing():
    timed = {(f.name.partition("(")[0], call) for f in FEATURES for call in f.calls}
    expected = set()
    for name, feature in list_public_features():
        if not inspect.isclass(feature):
            expected.add((name, "call"))
        elif hasattr(feature, "fit"):
            expected |= {(name, c) for c in ("fit", "predict", "transform") if hasattr(feature, c)}
    assert len(expected) > 100
    assert expected - timed == set()


def test_records_hold_both_timings_and_failures():
    feature = make_sklearn_feature("preprocessing.StandardScaler", 200, TRANSFORM)
    records = timing.time_feature(feature, ["small", "sparse"], time.process_time)
    timed = [record for record in records if record["case"] == "small"]
    assert [record["call"] for record in timed] == ["fit", "transform"]
    assert all(r["seconds"] > 0 and r["peer_seconds"] > 0 and r["rows"] == 200 for r in timed)
    # Sparse rows cannot be centered.
    assert any(
        line.startswith("failed") and "sparse" in line for line in report.find_problems(records)
    )


def test_low_ratios_and_steep_growth_are_found():
    def get_problem_kinds(seconds, peak_bytes):
        usual = {"interface": "direct", "feature": "f", "call": "fit", "case": "usual", "order": 1}
        usual |= {"is_quadratic": False, "rows": 1, "columns": 1, "peer": "p", "peer_errors": {}}
        usual |= {"seconds": 1, "peer_seconds": 4, "peak_bytes": 1}
        tenfold = {"case": "tenfold", "seconds": seconds, "peer_seconds": 40}
        lines = report.find_problems([usual, usual | tenfold | {"peak_bytes": peak_bytes}])
        return [line.partition(":")[0] for line in lines]

    assert get_problem_kinds(10, 10) == []
    assert get_problem_kinds(10, 100) == ["steep"]
    assert get_problem_kinds(100, 10) == ["steep", "slow"]


def test_merging_rounds_is_symmetric():
    blank = {"peers": {}, "peer_errors": {}}
    first = {"seconds": 2, "peer": "a", "peer_seconds": 9} | blank
    second = {"seconds": 3, "peer": "b", "peer_seconds": 4} | blank
    assert (
        report.merge_rounds(first, second)
        == report.merge_rounds(second, first)
        == second | {"seconds": 2}
    )
