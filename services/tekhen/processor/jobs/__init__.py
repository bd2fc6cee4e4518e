"""Bulk jobs: the home partition coordinates, and each partition lists and acts on its own executions."""
