"""A unit's folder is named after a digest of all that decides its result."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from paribus.data.io.files import json_digest
from paribus.engine.config.settings import FIELDS, ROLES, Settings, defining
from paribus.engine.study.study_folder import Folder


def unit_path(folder: Folder, words: Sequence[str], identity: object) -> Path:
    return folder.units / "-".join([*words, json_digest(identity)[:10]])


def identity_of(settings: Settings, own: Collection[str], left_out: Collection[str] = ()) -> dict[str, Any]:
    """Defaults are left out, so that a setting which a later release adds renames nothing.

    So is a choice that the study's folder makes once for all its units, unless it is among the unit's `own` keys.
    """
    values = {key: value for key, value in defining(settings).items() if value != FIELDS[key].default}
    return {key: value for key, value in values.items() if key not in left_out and (key in own or not ROLES[key].kept)}


def ensemble_path(folder: Folder, task: str, members: Sequence[Path]) -> Path:
    """The report makes it, from the grids of its members."""
    return unit_path(folder, ("ensemble", task), [member.name for member in members])
