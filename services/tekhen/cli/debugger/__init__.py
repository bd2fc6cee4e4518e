"""The stream debugger. A server returns raw records and rows; all decoding and refolding happens here."""
