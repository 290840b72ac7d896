"""Compares gpuclust with peer libraries: python -m bench.compare [PATTERN ...]."""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
from pathlib import Path

from bench import startup
from bench.jobs import load_jobs

GPUCLUST = "gpuclust"
# These pin OpenBLAS to an old kernel, which would slow the peers.
UNSET_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def get_peer_environment():
    return {key: value for key, value in os.environ.items() if key not in UNSET_VARIABLES}


def time_in_subprocess(job, name, peer_quality, environment):
    module = "bench.time_contender"
    command = [sys.executable, "-m", module, job.name, name, json.dumps(peer_quality)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if process.returncode:
        lines = process.stderr.strip().splitlines() or [f"exit {process.returncode}"]
        return {"error": lines[-1]}
    return json.loads(process.stdout.splitlines()[-1])


def find_fastest_peer(outcomes):
    timed = [
        outcome for name, outcome in outcomes.items() if name != GPUCLUST and "seconds" in outcome
    ]
    return min(timed, key=lambda outcome: outcome["seconds"], default={})


def print_outcomes(name, outcomes, target):
    print(name)
    for library, outcome in outcomes.items():
        if "error" in outcome:
            print(f"  {library:<14} failed: {outcome['error']}")
            continue
        memory = f"{outcome['peak_gb']:6.2f} GB" if "peak_gb" in outcome else ""
        quality = "  ".join(
            f"{key} {value:.5g}" for key, value in outcome.get("quality", {}).items()
        )
        print(f"  {library:<14}{outcome['seconds']:9.3f} s {memory}  {quality}")
    if (peer := find_fastest_peer(outcomes)) and "seconds" in outcomes[GPUCLUST]:
        print(f"  ratio {peer['seconds'] / outcomes[GPUCLUST]['seconds']:.2f} (target {target})")
    sys.stdout.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="job names, with wildcards")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--json", type=Path, help="add the outcomes to this file")
    parser.add_argument(
        "--reuse-peers", action="store_true", help="take peers' outcomes from --json"
    )
    parser.add_argument("--avx2", action="store_true", help="disable AVX-512 in every library")
    parser.add_argument("--list", action="store_true", help="list the jobs")
    options = parser.parse_args()
    jobs = load_jobs()
    if options.list:
        print("\n".join([*jobs, "startup"]))
        return
    environment = get_peer_environment() | (AVX2 if options.avx2 else {})
    environment["GPUCLUST_DEVICE"] = options.device
    results = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}

    def is_selected(name):
        return any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)

    def get_saved(name):
        return results.get(name, {}) if options.reuse_peers else {}

    def save_outcomes(name, outcomes, target):
        results[name] = outcomes
        print_outcomes(name, outcomes, target)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))

    for job in filter(lambda job: is_selected(job.name), jobs.values()):
        peers = job.peers if options.device == "cpu" else job.gpu_peers
        outcomes = {
            name: get_saved(job.name).get(name) or time_in_subprocess(job, name, {}, environment)
            for name in peers
        }
        peer_quality = find_fastest_peer(outcomes).get("quality", {})
        outcomes[GPUCLUST] = time_in_subprocess(job, GPUCLUST, peer_quality, environment)
        save_outcomes(job.name, outcomes, job.target)
    if is_selected("startup") and options.device == "cpu":
        names = [GPUCLUST] if get_saved("startup-cold") else startup.PROGRAMS
        runs = {name: list(startup.time_cold_and_warm(name, environment)) for name in names}
        for run, (label, target) in enumerate(startup.TARGETS.items()):
            outcomes = get_saved(label) | {name: runs[name][run] for name in names}
            save_outcomes(label, outcomes, target)


if __name__ == "__main__":
    main()
