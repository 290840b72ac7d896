"""python -m gpuclust embed: `embed_file`, with a summary and errors without tracebacks."""

import signal
import sys
from typing import Any


def run_command(quiet: bool = False, **options: Any) -> int:
    """Call `embed_file` with `options`, and return the exit status."""
    try:
        from gpuclust.workflow import embed_file

        result = embed_file(**options, verbose=not quiet)
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        print(f"gpuclust embed: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("gpuclust embed: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    if not quiet:
        # Keywords and paths may have characters that the stream cannot encode.
        encoding = sys.stdout.encoding or "utf-8"
        print(str(result).encode(encoding, "backslashreplace").decode(encoding))
    return 0
