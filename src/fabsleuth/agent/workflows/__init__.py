"""Workflows: data that says which tools answer which kind of question."""
