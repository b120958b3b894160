"""The node cases that do not pass, each with its cause."""

# These raise UnsupportedError.
REFUSED = {}

# These run, but no correct implementation can meet the case's own expectation.
UNREACHABLE = {}
