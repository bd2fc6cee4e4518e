"""The server's side: it starts the sandbox processes, places runs in them and answers their calls."""
