"""The entry points that tie the layers together."""
