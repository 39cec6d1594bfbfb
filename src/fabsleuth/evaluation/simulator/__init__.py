"""A seeded synthetic lab with planted causes, written as ordinary STDF and CSV files."""

from fabsleuth.evaluation.simulator.files import DEFAULT_CAUSES, write_lab
from fabsleuth.evaluation.simulator.truth import KINDS, Cause, Counts, Kind, LotTruth, Return, Truth

__all__ = ["DEFAULT_CAUSES", "KINDS", "Cause", "Counts", "Kind", "LotTruth", "Return", "Truth", "write_lab"]
