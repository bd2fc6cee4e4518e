"""The log with no broker."""
