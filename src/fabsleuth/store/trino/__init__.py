"""Trino as the engine over the warehouse's files. `server` and `tables` load without the extra."""
