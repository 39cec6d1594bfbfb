"""Comparison of groups of parts."""
