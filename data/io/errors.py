class DataError(ValueError):
    """A fault in the user's files or options. The message says what was found, where, and what to do."""
