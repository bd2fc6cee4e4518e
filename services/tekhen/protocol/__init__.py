"""What crosses between services and nodes, and is not stored."""
