"""The definitions of the operators, a file for each family."""
