"""Operators as tensor expressions, and the automatic scheduler."""
