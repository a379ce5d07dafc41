"""Our weights from the tensors of a checkpoint, each checked against its config."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from paribus.engine.core.exceptions import UserError
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.huggingface.families import Family
from paribus.engine.model.huggingface.names import GENERATOR_FILE, POSITION, SEGMENT, SEGMENTS_FILE, WORD
from paribus.engine.model.huggingface.provenance import Provenance
from paribus.engine.model.pretrained import read_tensors
from paribus.engine.model.shape import Shape
from paribus.engine.model.weights import weight_shapes


class StoredWeights:
    """A tensor is removed as it is taken, so those that are left have no use."""

    def __init__(self, tensors: dict[str, Tensor], folder: Path, family: Family, shape: Shape, name: str) -> None:
        self._tensors = dict(zip(family.names.plain(tensors), tensors.values(), strict=True))
        self._folder, self._family, self._shape, self._name = folder, family, shape, name

    def with_own_labels(self, origin: Provenance, labels: tuple[str, ...]) -> Provenance:
        """For another trainer's model with these labels on words. Without its last layer, it is only an encoder."""
        last_layer = self._tensors.get("classifier.weight", torch.empty(0))
        if last_layer.shape != (len(labels), self._shape.hidden) or "classifier.bias" not in self._tensors:
            return origin
        task = TaskHead("tagging", 1, labels, level="word")
        self._family = self._family.for_task(task)
        return origin.model_copy(update={"task": task})

    def convert(self, origin: Provenance, skipped_positions: int) -> tuple[Shape, dict[str, Tensor]]:
        """The shape loses its segments if only their sum with the words is left."""
        names, shape = self._family.names, self._shape
        has_head = any(key.startswith(names.sign_of_head) for key in self._tensors)
        segments = {} if self._family.has_segments else self._part_segments_from_words()
        if not (self._family.has_segments or segments):
            shape = replace(shape, segments=0)
        self._untie()
        weights = {}
        for ours, size in weight_shapes(shape).items():
            if ours in segments:
                weights[ours] = segments[ours]
            elif ours == POSITION:
                weights[ours] = self._take(ours, [skipped_positions + size[0], size[1]])[skipped_positions:]
            elif has_head or not ours.startswith("head."):
                weights[ours] = self._take(ours, list(size))
        weights |= self._task_layers(origin.task)
        # Other trainers' task heads may stay behind, but an encoder with parts that we lack computes something else.
        left = [key for key in self._tensors if not key.endswith("_ids")]  # those are buffers of constants
        if extra := [key for key in left if key.startswith(tuple(f"{names.base}.{part}." for part in names.body))]:
            raise self._unaccounted(extra[0])
        if "detector" in self._family.classes:
            weights |= self._electra_heads(weight_shapes(shape, origin.objective))
        return shape, weights

    def _part_segments_from_words(self) -> dict[str, Tensor]:
        """Transformers leaves our file behind when it saves the model again, and training makes it stale."""
        shape, word = self._shape, self._key(WORD)
        if not shape.segments or not (self._folder / SEGMENTS_FILE).is_file():
            return {}
        own, size = read_tensors(self._folder / SEGMENTS_FILE), [shape.vocabulary, shape.hidden]
        segments = self._checked(own, SEGMENT, [shape.segments, shape.hidden])
        words = own.get(WORD, self._tensors.get(f"{self._family.names.decoder}.weight"))
        if words is None or word not in self._tensors or list(words.shape) != size:
            return {}
        if not torch.equal(words + segments[0], self._tensors[word].float()):
            return {}
        self._tensors[word] = words
        return {SEGMENT: segments}

    def _untie(self) -> None:
        """A file may hold either name of a tied tensor, or both."""
        for kind, ours in [("weight", WORD), ("bias", "head.bias")]:
            if (decoder := self._tensors.pop(f"{self._family.names.decoder}.{kind}", None)) is None:
                continue
            if kind == "weight" and not torch.equal(self._tensors.get(self._key(ours), decoder), decoder):
                was_summed = self._shape.segments and not self._family.has_segments
                raise UserError(
                    f"{self._name} is not the {self._family.title} that paribus implements: its decoder is not tied to "
                    "its embeddings."
                    + (f" It was exported with a {SEGMENTS_FILE}, which is missing or stale." if was_summed else "")
                )
            self._tensors[self._key(ours)] = decoder

    def _task_layers(self, task: TaskHead | None) -> dict[str, Tensor]:
        """A pooler is kept even without a task, if it is of the kind that we would fine-tune."""
        hidden, sizes = self._shape.hidden, {}
        if (task and task.has_pooler(self._shape)) or (
            self._key("pooler.weight") in self._tensors and self._shape.pooler in self._family.tuning["pooler"]
        ):
            sizes = {"pooler.weight": [hidden, hidden]}
            if "pooler_norm" in self._family.names.outside_blocks:
                sizes["pooler_norm.weight"] = [hidden]
            if self._shape.bias:
                sizes |= {name.replace(".weight", ".bias"): [hidden] for name in sizes}
            elif self._tensors.get(self._key("pooler.bias"), torch.zeros(1)).any():
                raise self._unaccounted(self._key("pooler.bias"))
        if task:
            sizes |= {"classifier.weight": [task.outputs, hidden], "classifier.bias": [task.outputs]}
        return {ours: self._take(ours, size) for ours, size in sizes.items()}

    def _electra_heads(self, sizes: dict[str, torch.Size]) -> dict[str, Tensor]:
        """Transformers leaves the generator behind when it saves the model again."""
        weights, has_generator = {}, (self._folder / GENERATOR_FILE).is_file()
        generator = read_tensors(self._folder / GENERATOR_FILE) if has_generator else {}
        has_detector = self._key("detector.logit.bias") in self._tensors
        for ours, size in sizes.items():
            if ours.startswith("detector.") and has_detector:
                weights[ours] = self._take(ours, list(size))
            elif ours.startswith("generator") and has_generator:
                weights[ours] = self._checked(generator, ours, list(size))
        return weights

    def _key(self, ours: str) -> str:
        return self._family.names.of(ours, self._shape.layers)[0]

    def _take(self, ours: str, size: list[int]) -> Tensor:
        parts = self._family.names.of(ours, self._shape.layers)
        return torch.cat([self._checked(self._tensors, part, [size[0] // len(parts), *size[1:]]) for part in parts])

    def _checked(self, tensors: dict[str, Tensor], key: str, expected: list[int]) -> Tensor:
        name = self._name
        if key not in tensors:
            others = f" Its other names include {next(iter(tensors))[:100]}." if tensors else ""
            raise UserError(f"{name} is not a whole {self._family.title}: its weights lack {key}.{others}")
        tensor = tensors.pop(key)
        if (found := list(tensor.shape)) != expected:
            raise UserError(f"{key} of {name} has the shape {found}, but its config.json implies {expected}.")
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise UserError(f"{key} of {name} is quantized ({tensor.dtype}). Give weights in fp32, fp16 or bf16.")
        return tensor.float()

    def _unaccounted(self, key: str) -> UserError:
        return UserError(f"{self._name} has weights that its config.json does not account for, such as {key}.")
