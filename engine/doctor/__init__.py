"""Check an installation on the machine where it will train."""
