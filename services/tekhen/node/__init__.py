"""Wires a log, the store and the three services into a running node."""
