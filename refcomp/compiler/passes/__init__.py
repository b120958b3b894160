"""The graph passes. Each is a pure function from outputs to outputs with the same values."""
