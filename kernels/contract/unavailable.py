class BackendUnavailable(RuntimeError):
    """A backend cannot run on this installation, device or dtype."""
