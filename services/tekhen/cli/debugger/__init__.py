"""The stream debugger. A server hands out raw records and rows; all decoding and refolding happens here."""
