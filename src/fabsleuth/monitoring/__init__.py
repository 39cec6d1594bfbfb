"""Spans, the technical log, and what was used at what cost."""
