"""What a back end lacks: the declaration, its file, and the probe that drafts it."""
