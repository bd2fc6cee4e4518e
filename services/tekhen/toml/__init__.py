"""Reads TOML files, and reports each mistake with its place."""
