"""One file for each pass. A pass is a pure function from a `Function` to a `Function`."""
