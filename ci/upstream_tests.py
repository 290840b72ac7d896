"""Runs scikit-learn's and hdbscan's own tests, from their wheels, under the accelerator.

It fails on any failure that upstream_failures.toml does not explain, and on any strictly listed
test that passes. A run of all the files must also meet both target rates.
"""

import argparse
import collections
import os
import re
import sys
import sysconfig
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from gpuclust import accel

MIN_PASSED, MIN_ACCELERATED = 0.97, 0.85
FILES = {
    "hdbscan": "branches flat hdbscan",
    "sklearn/cluster": "birch bisect_k_means dbscan hdbscan hierarchical k_means optics spectral",
    "sklearn/decomposition": "incremental_pca pca truncated_svd",
    "sklearn/impute": "common impute knn",
    "sklearn/manifold": "classical_mds isomap locally_linear mds spectral_embedding t_sne",
    "sklearn/metrics": "pairwise",
    "sklearn/metrics/cluster": "common supervised unsupervised",
    "sklearn/mixture": "gaussian_mixture mixture",
    "sklearn/neighbors": "graph neighbors neighbors_pipeline",
    "sklearn/preprocessing": "common data",
}
PATHS = [f"{package}/tests/test_{name}.py" for package in FILES for name in FILES[package].split()]
EXPECTED = Path(__file__).with_name("upstream_failures.toml")


def load_expected_failures():
    """Return a pattern for each listed test, with its group. In the list, * matches anything."""
    return [
        (re.compile(re.escape(test).replace(r"\*", ".*") + r"(\[.*)?", re.S), group)
        for group in tomllib.loads(EXPECTED.read_text())["failures"]
        if metadata.version("scikit-learn").startswith(group.get("only_with", ""))
        for test in group["tests"]
    ]


class CallCounter:
    """A pytest plugin that marks the expected failures and records where each test's calls ran."""

    def __init__(self):
        self.files = collections.defaultdict(collections.Counter)
        self.fallbacks = collections.defaultdict(list)

    def pytest_collection_modifyitems(self, items):
        # These fit no accelerated estimator, and take longer than all the other tests.
        items[:] = [item for item in items if not item.name.startswith("test_iterative_imputer")]
        expected = load_expected_failures()
        for item in items:
            name = item.nodeid.replace("/tests/", "/")
            for group in (group for pattern, group in expected if pattern.fullmatch(name)):
                is_strict = group.get("strict", True)
                item.add_marker(pytest.mark.xfail(reason=group["reason"], strict=is_strict))

    def pytest_runtest_logstart(self):
        accel.calls(clear=True)

    def pytest_runtest_logreport(self, report):
        if report.when != "call" or (report.skipped and not hasattr(report, "wasxfail")):
            return
        calls, counts = accel.calls(), self.files[report.nodeid.partition("::")[0]]
        fits = [row for row in calls if "fit" in row.name.rpartition(".")[2]]
        # A test that passed with a fallback is not counted, but one that failed is.
        accelerated = [row.reason is None for row in calls]
        reached = any(accelerated) and (all(accelerated) or not report.passed)
        counts.update(
            reached=int(reached),
            passed=int(reached and report.passed),
            fitting=int(bool(fits)),
            accelerated=int(bool(fits) and not any(row.reason for row in fits)),
        )
        for cause in {(row.name, row.reason) for row in calls if row.reason}:
            self.fallbacks[cause].append(report.nodeid)


def print_counts(name, counts):
    """Print and return the fractions of tests that passed and that were accelerated."""
    pairs = (counts["passed"], counts["reached"]), (counts["accelerated"], counts["fitting"])
    rates = [part / whole if whole else 1 for part, whole in pairs]
    columns = (f"{a:>6}/{b:<6}{rate:>7.1%}" for (a, b), rate in zip(pairs, rates, strict=True))
    print(f"{name:<56}", *columns)
    return rates


def main():
    parser = argparse.ArgumentParser(
        "ci/upstream", description=__doc__, epilog="Other options go to pytest.", allow_abbrev=False
    )
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="files whose path has this text")
    parser.add_argument("--fallbacks", action="store_true", help="list the reasons for fallbacks")
    options, others = parser.parse_known_args()
    paths = [path for path in PATHS if any(text in path for text in options.only or [""])]
    if not paths:
        parser.error(f"no file matches {options.only}")
    # From there, pytest reads the wheels' conftest files and none of this project's settings.
    os.chdir(sysconfig.get_path("platlib"))
    settings = ["-c", os.devnull, "--rootdir=.", "--confcutdir=.", "-p", "no:cacheprovider"]
    quiet, counter = ["-q", "--disable-warnings", "--tb=short"], CallCounter()
    status = pytest.main(["-p", "gpuclust.accel", *settings, *quiet, *others, *paths], [counter])
    for (name, reason), tests in sorted(counter.fallbacks.items()) if options.fallbacks else ():
        print(f"{len(tests):>5} {name}: {reason} ({tests[0].partition('::')[2]})")
    print("\nPassed: of the tests that ran in gpuclust, excluding passes with a fallback.")
    print("Accelerated: of the tests that fit a supported estimator, those with no fallback fit.")
    print(f"{'':<56} {'Passed':>20}{'Accelerated':>20}")
    for name, counts in counter.files.items():
        print_counts(name, counts)
    passed, accelerated = print_counts("All", sum(counter.files.values(), collections.Counter()))
    if paths == PATHS and (passed < MIN_PASSED or accelerated < MIN_ACCELERATED):
        sys.exit(f"The targets are {MIN_PASSED:.0%} passed and {MIN_ACCELERATED:.0%} accelerated.")
    sys.exit(status)


if __name__ == "__main__":
    main()
