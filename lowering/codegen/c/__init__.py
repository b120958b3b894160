"""The `c` target: readable C from the loop IR, and whole C projects for models."""
