"""V8 lanes in supervised child processes."""
