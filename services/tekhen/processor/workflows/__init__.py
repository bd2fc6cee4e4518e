"""Runs workflows in lanes."""
