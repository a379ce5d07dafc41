"""Users' files as lines and rows, and our own written safely."""
