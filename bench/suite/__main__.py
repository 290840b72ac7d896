"""Times every public feature against its fastest peer: python -m bench.suite [PATTERN ...].

Ratios are the peer's time over gpuclust's, and times are milliseconds. Dask's peer is dask-ml.
"""

import argparse
import fnmatch
import json
import os
import time
import warnings
from pathlib import Path


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'direct:cluster.K*'")
    parser.add_argument("--cases", nargs="+", default=["*"], help="such as usual tenfold")
    parser.add_argument("--json", type=Path, help="add the records to this file")
    parser.add_argument("--rounds", type=int, default=1, help="keep the best of this many rounds")
    parser.add_argument("--list", action="store_true", help="list the features")
    parser.add_argument(
        "--cpu-time", action="store_true", help="measure CPU time on one core, for a busy machine"
    )
    return parser.parse_args()


def match_any(patterns, *names):
    return any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in patterns)


def main():
    options = parse_options()
    # Libraries size their thread pools and choose their BLAS kernels as they are imported.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    os.environ |= {"GPUCLUST_DEVICE": "cpu", "MPLBACKEND": "agg"}
    if options.cpu_time:
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[os.getpid() % len(cores)]})
    from bench.suite import report, timing
    from bench.suite.features import FEATURES

    warnings.simplefilter("ignore")
    clock = time.process_time if options.cpu_time else time.perf_counter
    has_file = options.json and options.json.exists()
    saved_records = json.loads(options.json.read_text()) if has_file else []
    saved = {report.get_key(record): record for record in saved_records}
    records = {}
    for feature in [*FEATURES] * options.rounds:
        short_name = feature.name.split(".")[-1]
        if not match_any(options.patterns, feature.label, feature.name, short_name):
            continue
        if options.list:
            print(feature.label)
            continue
        start = clock()
        cases = [case for case in feature.cases if match_any(options.cases, case)]
        new_records = [
            report.merge_rounds(records.get(report.get_key(record)), record)
            for record in timing.time_feature(feature, cases, clock)
        ]
        print(report.format_records(feature.label, new_records, clock() - start), flush=True)
        records |= {report.get_key(record): record for record in new_records}
        if options.json:
            options.json.write_text(json.dumps(list((saved | records).values()), indent=1))
    print(*report.find_problems(list(records.values())), sep="\n")


if __name__ == "__main__":
    main()
