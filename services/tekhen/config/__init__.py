"""A server's settings and tokens."""
