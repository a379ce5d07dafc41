"""A whole comparison from one file: its units of work, its audit and its report."""
