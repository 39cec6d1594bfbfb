"""Test data and its context from CSV files and workbooks."""

from fabsleuth.testdata.tabular.loading import load, recognise, rejudge

__all__ = ["load", "recognise", "rejudge"]
