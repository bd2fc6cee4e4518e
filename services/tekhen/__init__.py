"""Tekhen: a durable workflow engine."""
