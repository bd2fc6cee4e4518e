"""What runs inside a sandbox process. The server never imports it."""
