"""The built-in benchmark: a simulated lab with planted causes, and model-written questions about it."""

from fabsleuth.evaluation.suite.cases import Suite, build

__all__ = ["Suite", "build"]
