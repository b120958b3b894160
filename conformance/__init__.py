"""The conformance kit: point it at a back end, and get small, true bug reports."""
