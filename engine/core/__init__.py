"""Errors, messages and atomic folders."""
