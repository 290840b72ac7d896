"""Test and benchmark gpuclust on a GPU machine that has no network.

stages, all but `bundle` by default:
  headlines   compiles in parallel, then times the headline jobs, their kernels and the peers
  estimators  each estimator's time on the GPU against its time on the CPU
  tests       the tests marked `cuda`
  sanitize    the tests marked `small`, under compute-sanitizer
  bundle      run beforehand, on a machine with the network and no need of a GPU: fills
              gpu-bundle/ with numba-cuda-mlir, the peers and the benchmarks' images

Each stage adds its outcome to results.json and writes its own log. caches.tar.xz holds what was
compiled: copy it into gpu-bundle/ to shorten the next run.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ci import gpu_bundle

GRACE_SECONDS = 15
TIMED_OUT = (124, 137)
# CuPy compiles each of its kernels on first use, which in one process would exceed the timeout.
WORKERS = ["--numprocesses", "auto", "--maxprocesses", "14"]
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")


class Stage:
    """Runs one stage's commands under one deadline, into one log."""

    def __init__(self, name, options, environment):
        self.options, self.environment = options, environment
        self.started = time.monotonic()
        self.log = options.out / f"{name}.log"
        self.log.write_text("")

    def get_elapsed(self):
        return time.monotonic() - self.started

    def run_command(self, command, **variables):
        seconds = max(1, int(self.options.timeout - self.get_elapsed()))
        # On an interrupt, pytest still reports the tests that it has finished.
        limit = ["timeout", "--signal=INT", f"--kill-after={GRACE_SECONDS}", str(seconds)]
        with self.log.open("a") as log:
            code = subprocess.call(
                [*limit, *command], stdout=log, stderr=log, env=self.environment | variables
            )
        return "passed" if code == 0 else "timed out" if code in TIMED_OUT else "failed"

    def run_pytest(self, arguments, wrapper=(), **variables):
        with tempfile.TemporaryDirectory() as temporary:
            report = Path(temporary, "report.xml")
            command = [*wrapper, sys.executable, "-m", "pytest", "-q", f"--junitxml={report}"]
            return {
                "status": self.run_command(command + arguments, **variables),
                **read_report(report),
            }


def read_report(report):
    passed, others = 0, {"failure": {}, "error": {}, "skipped": {}}
    for case in ET.parse(report).iter("testcase") if report.exists() else ():
        verdict = next((child for child in case if child.tag in others), None)
        if verdict is None:
            passed += 1
        else:
            name = f"{case.get('classname')}::{case.get('name')}"
            others[verdict.tag][name] = verdict.get("message", "")[:300]
    return {"passed": passed, **others}


def run_tests(stage):
    selection = ["-m", "cuda", "-k", stage.options.only]
    return stage.run_pytest([*selection, *WORKERS, "--continue-on-collection-errors"])


def run_sanitizer(stage):
    small_cases = ["-m", "cuda and small", "-k", stage.options.only]
    if stage.options.rehearse:
        return stage.run_pytest(small_cases)

    def run_tool(tool):
        sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
        arguments = [*small_cases, "--numprocesses", "5", "--continue-on-collection-errors"]
        return stage.run_pytest(arguments, wrapper=sanitizer, GPUCLUST_TEST_NO_POOL="1")

    with ThreadPoolExecutor() as executor:
        tools = dict(zip(SANITIZER_TOOLS, executor.map(run_tool, SANITIZER_TOOLS), strict=True))
    problems = (result["status"] for result in tools.values() if result["status"] != "passed")
    return {"status": next(problems, "passed"), **tools}


def run_benchmark(stage, module, *arguments):
    if stage.options.rehearse:
        return {"status": "skipped", "reason": "the emulator gives no timings"}
    json_path = stage.log.with_suffix(".json")
    command = [sys.executable, "-m", module, *arguments, "--json", str(json_path)]
    return {"status": stage.run_command(command), "figures": json_path.name}


def run_headlines(stage):
    images = gpu_bundle.list_unpacked_images()
    arguments = shlex.split(stage.options.headlines) + ["--images", *images] * bool(images)
    return run_benchmark(stage, "bench.gpu_headlines", *arguments)


def run_estimators(stage):
    images = gpu_bundle.list_unpacked_images()[:1]
    return run_benchmark(stage, "bench.gpu_estimators", *["--images", *images] * bool(images))


STAGES = {
    "headlines": run_headlines,
    "estimators": run_estimators,
    "tests": run_tests,
    "sanitize": run_sanitizer,
}


def describe_gpu():
    query = "--query-gpu=name,compute_cap,memory.total,driver_version"
    try:
        return subprocess.check_output(["nvidia-smi", query, "--format=csv,noheader"], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"No GPU was found ({error}). --rehearse runs the stages on the emulator.")


def prepare_environment(options):
    paths = [Path.cwd(), Path("kernels").resolve(), gpu_bundle.PACKAGES]
    return os.environ | {
        **gpu_bundle.unpack_bundle(),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONUNBUFFERED": "1",
        "GPUCLUST_TEST_EMULATE": options.capability if options.rehearse else "",
        "GPUCLUST_TEST_HARDWARE": "" if options.rehearse else "1",
    }


def run_stages(options):
    gpu = f"emulated sm_{options.capability}" if options.rehearse else describe_gpu().strip()
    environment = prepare_environment(options)
    options.out.mkdir(parents=True, exist_ok=True)
    summary = options.out / "results.json"
    results = json.loads(summary.read_text()) if summary.exists() else {}
    any_failed = False
    for name in options.stages or STAGES:
        stage = Stage(name, options, environment)
        outcome = STAGES[name](stage)
        results[name] = {"gpu": gpu, "seconds": round(stage.get_elapsed(), 1), **outcome}
        summary.write_text(json.dumps(results, indent=2) + "\n")
        print(f"{name}: {outcome['status']} in {stage.get_elapsed():.0f} s on {gpu}", flush=True)
        if outcome["status"] not in ("passed", "skipped"):
            any_failed = True
            print(outcome.get("reason") or stage.log.read_text(errors="replace")[-3000:])
    gpu_bundle.pack_directory(
        gpu_bundle.CACHES, options.out / "caches.tar.xz", gpu_bundle.FAST_FILTERS
    )
    return int(any_failed)


def parse_options():
    parser = argparse.ArgumentParser(
        prog="ci/gpu", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE")
    add(
        "--out",
        type=Path,
        default=os.environ.get("OUT", "gpu-results"),
        help="default: $OUT or gpu-results",
    )
    add("--timeout", type=int, default=570, help="seconds for each stage (default: 570)")
    add("--headlines", default="", metavar="ARGUMENTS", help="arguments for bench.gpu_headlines")
    add("--only", default="", metavar="EXPRESSION", help="choose tests, as pytest's -k does")
    add("--rehearse", action="store_true", help="use the emulator instead of a GPU")
    add("--capability", default="90", help="the compute capability to emulate (default: 90)")
    add("--python", default="3.12", help="the Python version to bundle for (default: 3.12)")
    options = parser.parse_args()
    if options.stages != ["bundle"] and not set(options.stages) <= set(STAGES):
        parser.error(f"give `bundle` alone, or any of: {', '.join(STAGES)}")
    return options


if __name__ == "__main__":
    parsed = parse_options()
    sys.exit(
        gpu_bundle.make_bundle(parsed.python) if parsed.stages == ["bundle"] else run_stages(parsed)
    )
