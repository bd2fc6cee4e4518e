"""Tekhen beside Restate, Temporal and DBOS. README.md has the method."""
