"""Money transfers on three brokers and three nodes that are killed, frozen and wiped at random."""
