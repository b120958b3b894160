"""From loop IR to source text and machine code."""
