"""The service that owns partitions: it folds, replays workflows and fires timers."""
