"""Trino as the engine over the warehouse's files. Only `server` may be imported without the extra."""
