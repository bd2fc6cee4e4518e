"""Turns a manifest and its files into a verified deployment."""
