"""Ids, events, state, effects and the fold. Pure: no I/O, clock or randomness."""
