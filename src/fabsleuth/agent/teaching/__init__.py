"""Workflows that a lab teaches: drafted by a model, confirmed by a person, and then run with no model."""
