"""What each format version stored. The files in `v1/` must never change: a new version gets a new folder."""
