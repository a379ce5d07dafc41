from pydantic import ValidationError


class UserError(ValueError):
    """A fault in the user's settings, paths or models. The message says what was found, where, and what to do."""


class TrainingError(RuntimeError):
    """Work cannot go on, as when the disk is full. A run's last good checkpoint stays."""


class Diverged(TrainingError):
    """The loss is not finite. Every rank finds that at the same step."""


def cannot_write(path: object, error: Exception) -> str:
    reason = error.strerror if isinstance(error, OSError) and error.strerror else error
    return f"Cannot write {path}: {reason}. See that its disk has room, and run the same command again."


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" if fault["loc"] else fault["msg"]
