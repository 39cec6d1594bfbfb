"""E-test (PCM, WAT) parameters by wafer, and what they go with."""

from fabsleuth.testdata.etest.medians import Medians, wafer_medians
from fabsleuth.testdata.etest.screen import Screen, screen_etest

__all__ = ["Medians", "Screen", "screen_etest", "wafer_medians"]
