"""Deleting trees, removing their rows, and applying retention."""
