"""Bulk jobs: one partition coordinates, and each partition lists and acts on its own executions."""
