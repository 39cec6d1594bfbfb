"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import sys


def main() -> None:
    from fabsleuth.cli.app import run

    sys.exit(run(sys.argv[1:]))
