"""What the owner's and the worker's loops are built from."""
