"""The stored formats: all that decides what the fold makes of a record. It imports nothing else of Tekhen."""
