"""The layouts of the files that refcomp reads and writes."""
