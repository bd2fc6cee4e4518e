"""Reads and prints `.wit` files."""
