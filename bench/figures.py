"""Updates the tables of docs/performance.md: python -m bench.figures [PART ...].

Each part saves its results in --results. `page` runs nothing, and writes the saved results.
"""

import argparse
import collections
import json
import os
import re
import statistics
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from bench import compare, startup
from bench.jobs import load_jobs
from bench.suite import report

ROOT = Path(__file__).parents[1]
PAGE_PATH = ROOT / "docs" / "performance.md"
HEADLINES = [job.name for job in load_jobs().values() if job.headline]
OTHER_JOBS = [job.name for job in load_jobs().values() if not job.headline]
COMMANDS = {
    "avx2": ["bench.compare", "--avx2", *HEADLINES],
    "native": ["bench.compare", *HEADLINES],
    "compare": ["bench.compare", *OTHER_JOBS, "startup"],
    "suite": ["bench.suite", "--rounds", "2"],
    "scale": ["bench.scale"],
}
LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "umap-learn", "pynndescent")


def time_scanpy(python, path):
    """Time the second run of each library, since the first fills the compile caches."""
    environment = compare.get_peer_environment() | {
        "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'kernels'}"
    }
    program, outcomes = ["-m", "bench.drop_in_scanpy", "fashion50"], {}
    for name, prefix in {"unaccelerated": [], compare.GPUCLUST: ["-m", "gpuclust", "run"]}.items():
        for _ in range(2):
            output = subprocess.check_output(
                [python, *prefix, *program], env=environment, text=True
            )
        quality = {
            key: float(value)
            for key, value in re.findall(r"'(\w+)': ([\d.]+)", output.splitlines()[-1])
        }
        outcomes[name] = {
            "seconds": float(re.search(r"in all ([\d.]+)", output)[1]),
            "quality": quality,
        }
    path.write_text(json.dumps({"scanpy-fashion50": outcomes}, indent=1))


def format_markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def format_number(value):
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def format_comparison(results):
    targets = {name: job.target for name, job in load_jobs().items()}
    targets |= startup.TARGETS | {"scanpy-fashion50": 15}
    rows = []
    for job, outcomes in results.items():
        gpuclust, peer = outcomes[compare.GPUCLUST], compare.find_fastest_peer(outcomes)
        name = next(name for name, outcome in outcomes.items() if outcome is peer)
        ratio, target = peer["seconds"] / gpuclust["seconds"], targets[job]
        quality = (
            f"{key} {value:.4g} ({peer['quality'][key]:.4g})"
            for key, value in gpuclust.get("quality", {}).items()
        )
        times = format_number(gpuclust["seconds"]), f"{format_number(peer['seconds'])}, {name}"
        verdict = f"{target}" if ratio >= target else f"**{target}, missed**"
        rows.append([f"`{job}`", *times, format_number(ratio), verdict, "; ".join(quality)])
    return format_markdown(
        ["Job", "gpuclust, s", "Fastest peer, s", "Ratio", "Target", "Quality"], rows
    )


def format_headlines(results):
    """Return each headline's lowest ratio, and then the jobs behind it."""
    jobs, ratios = load_jobs(), collections.defaultdict(list)
    for name, outcomes in results.items():
        peer_seconds = compare.find_fastest_peer(outcomes)["seconds"]
        ratios[jobs[name].headline].append(
            (peer_seconds / outcomes[compare.GPUCLUST]["seconds"], name)
        )
    rows = [
        [headline, f"{min(pairs)[0]:.1f}", f"`{min(pairs)[1]}`", len(pairs)]
        for headline, pairs in ratios.items()
    ]
    summary = format_markdown(["Task", "Lowest ratio", "Job", "Data sets"], rows)
    return f"{summary}\n\n{format_comparison(results)}"


def format_suite(records):
    by_feature, rows = collections.defaultdict(list), []
    for record in records:
        suffix = "" if record["interface"] == "direct" else f", {record['interface']}"
        by_feature[f"`{record['feature']}`{suffix}"].append(record)
    for name, cases in by_feature.items():
        usual = next((r for r in cases if r["case"] == "usual"), cases[0])
        row = [
            name,
            f"{usual['rows']:,} × {usual['columns']}",
            format_number(1000 * usual["seconds"]),
        ]
        if compared := sorted(filter(report.get_ratio, cases), key=report.get_ratio):
            worst, median = compared[0], statistics.median(map(report.get_ratio, compared))
            minimum = f"{format_number(report.get_ratio(worst))} ({worst['call']}, {worst['case']})"
            peers = ", ".join(sorted({record["peer"] for record in compared}))
            row += [peers, len(compared), format_number(median), minimum]
        rows.append(row + [""] * (7 - len(row)))
    return format_markdown(
        ["Feature", "Usual size", "ms", "Peers", "Cases", "Median ratio", "Minimum ratio"], rows
    )


def summarize_suite(records):
    ratios = [ratio for ratio in map(report.get_ratio, records) if ratio]
    slower = sum(ratio < 1 for ratio in ratios)
    median = format_number(statistics.median(ratios))
    return f"Of {len(ratios):,} comparisons, {slower} have a ratio under 1. The median is {median}."


def format_large_runs(results):
    rows = []
    for name, run in results.items():
        standard_keys = ("seconds", "cpu_seconds", "shape", "input_gb", "anonymous_gb")
        checks = "; ".join(
            f"{key} {value:.3g}" for key, value in run.items() if key not in standard_keys
        )
        memory = "" if name.startswith("dask") else format_number(run["anonymous_gb"])
        size = "{:,} × {}".format(*run["shape"]), format_number(run["input_gb"])
        rows.append(
            [f"`{name}`", *size, format_number(run["seconds"]), memory, checks.replace("_", " ")]
        )
    return format_markdown(["Run", "Size", "Input, GB", "Seconds", "Peak, GB", "Checks"], rows)


def describe_machine():
    from gpuclust_kernels.backends.cpu import simd_features
    from gpuclust_kernels.runtime import thread_pool

    versions = ", ".join(f"{name} {metadata.version(name)}" for name in LIBRARIES)
    python = "{}.{}".format(*sys.version_info)
    processor = (
        f"{thread_pool.count_cores()} cores ({simd_features.CPU_NAME}, {simd_features.SIMD})"
    )
    return f"{processor}, with Python {python}, {versions}"


FORMATTERS = {
    "avx2": format_headlines,
    "native": format_headlines,
    "scanpy": format_comparison,
    "compare": format_comparison,
    "suite": lambda records: f"{summarize_suite(records)}\n\n{format_suite(records)}",
    "scale": format_large_runs,
}


def write_page(results_directory):
    """Replace the text between the markers of each part that has saved results."""
    page = PAGE_PATH.read_text()
    for part, format_results in FORMATTERS.items():
        if (path := results_directory / f"{part}.json").exists():
            before, section, after = page.partition(f"<!-- {part} -->\n")
            table, rest = (
                format_results(json.loads(path.read_text())),
                after[after.index("<!-- end") :],
            )
            page = f"{before}{section}Measured on {describe_machine()}.\n\n{table}\n{rest}"
    PAGE_PATH.write_text(page)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"of {', '.join(COMMANDS)} and page; all by default"
    )
    parser.add_argument("--results", type=Path, default=ROOT / ".benchmarks")
    parser.add_argument(
        "--scanpy", metavar="PYTHON", help="also time scanpy, in its own environment"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - {*COMMANDS, "page"}:
        parser.error(f"unknown parts: {sorted(unknown)}")
    options.results.mkdir(parents=True, exist_ok=True)
    for part, command in COMMANDS.items():
        if part in (options.parts or COMMANDS):
            (path := options.results / f"{part}.json").unlink(missing_ok=True)
            subprocess.run([sys.executable, "-m", *command, "--json", path], check=True)
    if options.scanpy:
        time_scanpy(options.scanpy, options.results / "scanpy.json")
    write_page(options.results)


if __name__ == "__main__":
    main()
