"""Who owns which partition, and how nodes reach each other."""
