"""RocksDB folders and plain files."""
