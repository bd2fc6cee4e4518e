"""The stored deployments."""
