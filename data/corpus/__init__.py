"""A prepared corpus: its shards, its manifest and its training sequences."""
