"""Cases of several nodes: the blocks that real networks are made of, and near misses of them."""
