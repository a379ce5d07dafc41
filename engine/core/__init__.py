"""Errors, messages, text tables and atomic folders."""
