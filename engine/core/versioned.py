"""Stored JSON files, each of which names its format and version."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from paribus.engine.core.exceptions import UserError, first_fault

D = TypeVar("D", bound=BaseModel)


class NewerFormat(UserError):
    """A file that a later release wrote. It is not damaged, so nothing may fall back from it."""


def read_versioned(path: Path, model: type[D]) -> D:
    """Read a JSON file whose `format` and `version` the model names. Some content may need its `newest` version."""
    name, newest = model.model_fields["format"].default, getattr(model, "newest", model.model_fields["version"].default)
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error
    if not isinstance(content, dict) or content.get("format") != name or not isinstance(content.get("version"), int):
        raise UserError(f"{path} is not a {name} file.")
    if content["version"] > newest:
        raise NewerFormat(
            f"{path} has format version {content['version']}; this release reads {newest}. Upgrade paribus."
        )
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{path} is damaged: {first_fault(error)}.") from error
