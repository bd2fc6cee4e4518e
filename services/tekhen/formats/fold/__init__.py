"""The transitions, and what a row is owed."""
