"""Moves the rows of one consistent cut to another number of partitions."""
