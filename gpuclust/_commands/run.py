"""python -m gpuclust run: a script or module under the accelerator."""

import atexit
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from gpuclust import accel
from gpuclust.accel._call_log import CALL_LOG_VARIABLE, read_call_log


def _report_at_exit() -> None:
    """Print the calls of all processes after the program's threads and exit handlers finish."""
    log_directory, parent_pid = Path(tempfile.mkdtemp(prefix="gpuclust-")), os.getpid()
    log_path = log_directory / "calls.jsonl"
    log_path.touch()
    os.environ[CALL_LOG_VARIABLE] = str(log_path)

    @atexit.register
    def print_report() -> None:
        if os.getpid() == parent_pid:
            print(accel.report(read_call_log(log_path)), file=sys.stderr)
            shutil.rmtree(log_directory)


def run_command(program: list[str], is_module: bool, report: bool) -> int:
    """Run `program`, a script or module and its arguments, as `python` would."""
    if not is_module and not Path(program[0]).is_file():
        print(f"python -m gpuclust run: no such file: {program[0]}", file=sys.stderr)
        return 2
    accel.install()
    if report:
        _report_at_exit()
    sys.argv = program
    # runpy's public functions restore `__main__` on return, while the program's threads and
    # process pools may still need it to pickle the program's definitions.
    main = sys.modules["__main__"] = ModuleType("__main__")
    script = Path(program[0]).absolute()
    if not sys.flags.safe_path:
        sys.path[0] = str(Path.cwd() if is_module else script.resolve().parent)
    if is_module:
        runpy._run_module_as_main(program[0])  # type: ignore[attr-defined]
    else:
        main.__file__ = str(script)
        exec(compile(script.read_bytes(), script, "exec"), vars(main))
    return 0
