"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import gc
import os
import sys


def main() -> None:
    # Start-up is most of a command's time. Collecting garbage among the imports, at the start and at the
    # exit, and idle BLAS threads each take a tenth of it.
    gc.set_threshold(100_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from fabsleuth.cli.app import run

    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
