"""python -m gpuclust embed | demo | info | warmup | run"""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path


def _add_embed_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input_path", metavar="INPUT", help="a .npy file, or a Parquet file or directory")
    add("--output", dest="output_path", metavar="FILE", required=True, help="the Parquet output")
    add("--column", metavar="NAME", help="the column of vectors, if several qualify")
    add("--text-column", metavar="NAME", help="add each cluster's keywords from this column")
    add("--plot", dest="plot_path", metavar="FILE", help="draw the clusters: PNG, JPEG, PDF or SVG")
    add("--metric", metavar="NAME", help="the distance between vectors (default: cosine)")
    add(
        "--duplicate-threshold",
        type=float,
        metavar="DISTANCE",
        help="the largest distance between duplicates (default: 0.01 for cosine and correlation, "
        "otherwise 0)",
    )
    add("--prefix", metavar="TEXT", help="prepend this to the names of the new columns")
    add("--seed", dest="random_state", type=int, metavar="N", help="the random seed (default: 0)")
    add("--device", metavar="NAME", help="auto, cpu, cuda or cuda:N (default: auto)")
    add("--overwrite", action="store_true", help="replace existing output files")
    add("--quiet", action="store_true", help="show no progress and no summary")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    program_name = "python -m gpuclust" if __name__ == "__main__" else "gpuclust"
    parser = argparse.ArgumentParser(prog=program_name)
    commands = parser.add_subparsers(dest="command", required=True)
    embed = commands.add_parser(
        "embed",
        help="add 2D coordinates, clusters and duplicate groups to a file of vectors",
        description="Write the input's other columns with x, y, cluster_0 (coarse) to cluster_3 "
        "(fine) and duplicate_group.",
        argument_default=argparse.SUPPRESS,  # the defaults are those of `embed_file`
    )
    _add_embed_arguments(embed)
    demo = commands.add_parser("demo", help="embed, cluster and plot scikit-learn's digits")
    demo.add_argument("--out", type=Path, default=Path("gpuclust-demo.png"), metavar="FILE")
    commands.add_parser("info", help="show versions and hardware, and check the GPU's kernels")
    commands.add_parser("warmup", help="compile the common kernels ahead of their first use")
    run = commands.add_parser(
        "run",
        help="run an unmodified program, with supported calls dispatched to gpuclust",
        usage="%(prog)s [--report] (script.py | -m module) [arguments]",
    )
    run.add_argument("--report", action="store_true", help="report each call's backend at exit")
    run.add_argument("-m", action="store_true", dest="is_module", help="the program is a module")
    run.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")
    options = vars(parser.parse_args(arguments))
    if options.get("program") == []:
        run.error("a script, or -m and a module, is required")
    command = importlib.import_module(f"gpuclust._commands.{options.pop('command')}")
    return int(command.run_command(**options))


if __name__ == "__main__":
    sys.exit(main())
