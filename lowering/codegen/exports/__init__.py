"""What surrounds kernels in an exported library: entries that check their arguments."""
