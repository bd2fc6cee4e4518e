"""Manifests, settings and verification."""
