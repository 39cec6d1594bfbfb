"""The data agent: a model writes one read-only query, and code guards and runs it."""
