"""Measurements of a real server. docs/performance.md says how to run them."""
