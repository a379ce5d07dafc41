from pydantic import ValidationError


class UserError(ValueError):
    """A fault in the user's settings, paths or models. The message says what was found, where, and what to do."""


class TrainingError(RuntimeError):
    """A run cannot go on, as when the disk is full. Its last good checkpoint stays."""


class Diverged(TrainingError):
    """The loss is not finite. Every rank finds that at the same step."""


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" if fault["loc"] else fault["msg"]
