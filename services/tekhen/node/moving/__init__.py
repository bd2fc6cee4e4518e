"""Backing up a cluster, and restoring a backup of either kind into a new one."""
