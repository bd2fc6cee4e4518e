"""What the commands do that run the engine, or replay workflows, in this process."""
