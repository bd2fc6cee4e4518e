"""Activities that are programs."""
