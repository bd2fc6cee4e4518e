"""The durable, ordered streams that the engine folds."""
