"""Reads and checks a deployment's JavaScript."""
