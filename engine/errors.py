class UserError(ValueError):
    """A fault in the user's settings, paths or models. The message says what was found, where, and what to do."""


class TrainingError(RuntimeError):
    """A run cannot go on, as when it has diverged. Its last good checkpoint stays."""
