"""Erasure: what has been deleted leaves the inbox, the snapshots and the files."""
