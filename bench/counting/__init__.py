"""The work of `python -m paribus.bench count`."""
