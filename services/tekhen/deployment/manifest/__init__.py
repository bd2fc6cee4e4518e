"""The tables of deployment.toml, and their checks."""
