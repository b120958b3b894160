"""The intermediate representation: dtypes, expression nodes and loop statements."""
