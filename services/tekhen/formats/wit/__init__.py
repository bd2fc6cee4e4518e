"""Types, and the JSON form of their values."""
