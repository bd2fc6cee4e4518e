"""The real fold, owners, workers and router, on a fake log, clock, disk and sandbox, from one seed."""
