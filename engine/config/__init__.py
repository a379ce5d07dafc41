"""Settings, and the YAML files that hold them."""
