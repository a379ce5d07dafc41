"""A user's own objective. All but what it hides and predicts is that of a built-in one."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from paribus.data.io.errors import DataError
from paribus.data.loader.objectives import notation
from paribus.data.loader.objectives.masking import BERT_MASKING, Masking
from paribus.data.loader.objectives.objective import Exercise, Objective
from paribus.data.loader.objectives.packed import Packed

Pose = Callable[[Packed, Masking], tuple[Any, ...]]  # inputs, rows, targets, and perhaps weights


@dataclass
class Declaration:
    name: str
    like: str
    pose: Pose
    is_checked: bool = False


@contextmanager
def running(file: str) -> Iterator[None]:
    """An error in a user's code names that user's line, and none of ours."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        lines = [f", line {each.lineno}" for each in traceback.extract_tb(error.__traceback__) if each.filename == file]
        place = file + "".join(lines[-1:])
        raise DataError(f"{place}: {type(error).__name__}: {error}. docs/objectives.md has an example.") from error


class Plugged(Objective):
    def __init__(self, name: str, like: Objective, declaration: Declaration | None) -> None:
        """Without its declaration it can still describe a trained model."""
        self._name, self._declaration = name, declaration
        self.title = f"{like.title} from the objective {notation.plain(name)}"
        self.attention, self.offset, self.fills_masks = like.attention, like.offset, like.fills_masks
        self.masks, self.scorer = like.masks, like.scorer

    def pose(self, text: Packed, masking: Masking) -> Exercise:
        if not (declaration := self._declaration):
            raise DataError(
                f"The objective {notation.plain(self._name)} comes from a plug-in. Give --plugin the file as it was in "
                f"training, when its SHA-256 began with {notation.digests(self._name)[0]}."
            )
        masking = masking if self.masks else BERT_MASKING  # the run's is then for another phase or part
        exercise = self._posed(declaration.pose, text, masking)
        if not declaration.is_checked and len(text.keys) > 1:
            self._check_alone(declaration.pose, text, masking, exercise)
            declaration.is_checked = True
        return exercise

    def _posed(self, pose: Pose, text: Packed, masking: Masking) -> Exercise:
        """Kernels trust their indices, so every batch is checked."""
        text.tokens.flags.writeable = False
        with running(inspect.unwrap(pose).__code__.co_filename):
            result = pose(text, masking)
        self._require(isinstance(result, tuple) and len(result) in (3, 4), "return inputs, rows and targets")
        inputs, rows, targets, *weights = map(np.asarray, result)
        self._require(inputs.shape == text.tokens.shape, "return an input for each token")
        for each in (rows, targets, *weights):
            self._require(each.shape == (rows.size,), "return one target, and any weight, for each row")
        size = text.vocabulary.size
        for kind, ids, limit in [("inputs", inputs, size), ("rows", rows, len(inputs)), ("targets", targets, size)]:
            is_sound = not ids.size or (ids.dtype.kind in "iu" and ids.min() >= 0 and ids.max() < limit)
            self._require(is_sound, f"return {kind} that are integers from 0 to {limit - 1:,}")
        self._require((rows[1:] > rows[:-1]).all(), "return its rows in ascending order, and each once")
        weights = [each.astype(np.float32) for each in weights]
        self._require(np.isfinite(weights).all(), "return finite weights")
        return Exercise(inputs.astype(np.int32), rows.astype(np.int64), targets.astype(np.int32), *weights)

    def _check_alone(self, pose: Pose, text: Packed, masking: Masking, whole: Exercise) -> None:
        """Or the run would depend on its ranks and micro-batches, and could not resume exactly."""
        odd = np.arange(len(text.keys)) % 2 == 1
        some, kept = self._posed(pose, text.take(odd), masking), odd[text.sequence]
        mine = kept[whole.rows]
        rows, weights = np.cumsum(kept)[whole.rows[mine]] - 1, whole.weights[mine[: len(whole.weights)]]
        expected = Exercise(whole.inputs[kept], rows, whole.targets[mine], weights)
        is_same = all(np.array_equal(getattr(some, name), getattr(expected, name)) for name in Exercise._fields)
        self._require(is_same, "treat a sequence alike in every batch. Draw random numbers with text.random() alone")

    def _require(self, holds: object, duty: str) -> None:
        if not holds:
            raise DataError(f"The objective {notation.plain(self._name)} must {duty}.")
