"""From a returned unit to its test data, and from a bin to the dies worth analysing."""
