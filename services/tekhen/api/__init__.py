"""What clients see: the REST shapes and their text forms."""
