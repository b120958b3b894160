"""A compiled model as files: a package, a shared library, a C project or Core ML."""
