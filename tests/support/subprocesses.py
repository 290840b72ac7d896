"""Runs a program in a new Python process."""

import os
import subprocess
import sys
import textwrap

from tests.support.paths import ROOT


def build_python_command(program, directory=ROOT, **variables):
    path = os.pathsep.join(map(str, [directory, ROOT, ROOT / "kernels"]))
    environment = os.environ | {"PYTHONPATH": path} | {k: str(v) for k, v in variables.items()}
    return {"args": [sys.executable, "-c", textwrap.dedent(program)], "env": environment}


def run_python(program, directory=ROOT, **variables):
    """Return the program's standard output. `directory` comes first on its `PYTHONPATH`."""
    command = build_python_command(program, directory, **variables)
    process = subprocess.run(**command, capture_output=True, text=True, timeout=900, check=False)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return process.stdout.strip()
