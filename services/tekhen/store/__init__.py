"""RocksDB: the state, its indexes and the queries over them."""
