"""A folder or a name on the Hub, as a `Pretrained`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from paribus.data.io.hub import fetch
from paribus.data.loader.objectives import objective_named
from paribus.data.tokenizer.tokenizer import FILES, Tokenizer, has_tokenizer
from paribus.engine.core.exceptions import UserError, first_fault
from paribus.engine.model.huggingface.families import FAMILIES, Family
from paribus.engine.model.huggingface.names import GENERATOR_FILE, SEGMENTS_FILE
from paribus.engine.model.huggingface.provenance import Provenance
from paribus.engine.model.huggingface.stored_weights import StoredWeights
from paribus.engine.model.pretrained import Pretrained, read_tensors
from paribus.engine.model.shape import Shape

_SAFETENSORS = "model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"  # whole, index, shards
_PICKLES = "pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"

M = TypeVar("M", bound=BaseModel)


class _Kind(BaseModel, protected_namespaces=()):
    model_type: str = "bert"  # the first conversions of Google's models name no type
    paribus: object = None


class _Labels(BaseModel):
    architectures: list[str]
    id2label: dict[int, str] = {0: "LABEL_0", 1: "LABEL_1"}  # Transformers leaves its default out


class _Index(BaseModel):
    weight_map: dict[str, str]


def read_huggingface_members(name: str) -> list[Pretrained]:
    """A joint export has a folder for each of its two models."""
    folder = Path(name).expanduser()
    if (folder / "config.json").exists() or not (folder / "0" / "config.json").is_file():
        return [read_huggingface(name)]
    first, second = (read_huggingface(str(folder / member)) for member in "01")
    if not (first.task and first.task.combine) or (first.task, first.shape) != (second.task, second.shape):
        raise UserError(f"The models in {name} were not fine-tuned together. Give the folder of one of them.")
    return [first, second]


def read_huggingface(name: str) -> Pretrained:
    """`name` is a folder or a name on the Hub. The configuration is judged before any weights are downloaded."""
    path = fetch(name, ["config.json"]) / "config.json"
    family = _family(_read_json(path, _Kind), name)
    config = _read_json(path, family.config)
    if reason := "it brings its own modelling code (auto_map)" if config.auto_map else config.difference():
        raise UserError(f"{name} is not the {family.title} that paribus implements: {reason}.")
    facts = config.facts()
    origin = config.paribus or Provenance(
        objective="l2r" if facts.is_causal else "mlm", seq_len=min(facts.shape.positions, 512)
    )
    shape = _whole_shape(facts.shape, origin, family, path)

    folder, tensors = _fetch_tensors(name)
    stored = StoredWeights(tensors, folder, family.for_task(origin.task), shape, name)
    del tensors  # or each would stay in memory beside its copy
    if labels := _labels_on_words(path, family, origin):
        origin = stored.with_own_labels(origin, labels)
    shape, weights = stored.convert(origin, family.config.skipped_positions(facts.pad))
    tokenizer = Tokenizer.load(folder) if has_tokenizer(folder) else None
    if tokenizer and tokenizer.size > shape.vocabulary:
        raise UserError(
            f"The tokenizer of {name} has {tokenizer.size:,} tokens, and its model only {shape.vocabulary:,}. "
            "After adding tokens in Transformers, call resize_token_embeddings and save the model again."
        )
    rates = facts.dropout, facts.attention_dropout
    return Pretrained(
        name, shape, origin.objective, origin.seq_len, *rates, weights, tokenizer, origin.task, origin.masking
    )


def _family(kind: _Kind, name: str) -> Family:
    family = FAMILIES.get(kind.model_type)
    if family is None or (family.only_ours and not kind.paribus):
        taken = ", ".join(key for key, each in FAMILIES.items() if not each.only_ours)
        raise UserError(f"Cannot import {name}: its model_type is '{kind.model_type}', and paribus takes {taken}.")
    return family


def _labels_on_words(path: Path, family: Family, origin: Provenance) -> tuple[str, ...]:
    """Those that another trainer gave it. Under a causal mask, there is no telling which token stood for a word."""
    if origin.task or objective_named(origin.objective).is_directional:
        return ()
    with suppress(UserError, KeyError):  # its encoder is of use all the same
        config = _read_json(path, _Labels)
        if family.tagger in config.architectures:
            return tuple(config.id2label[index] for index in range(len(config.id2label)))
    return ()


def _whole_shape(stated: Shape, origin: Provenance, family: Family, path: Path) -> Shape:
    """The `paribus` entry outlives edits to the rest of the config, and must not undo them."""
    rest = origin.shape.model_dump(exclude_none=True)
    shape = replace(stated, **rest)
    is_in_family = all(getattr(shape, key) in values for key, values in family.block.items())
    if not is_in_family or family.stated(shape) != family.stated(stated):
        raise UserError(f"In {path}, paribus.shape ({rest}) contradicts the other fields. Remove it.")
    return shape


def _read_json(path: Path, model: type[M]) -> M:
    if not path.is_file():
        raise UserError(f"{path.parent} has no {path.name}. Give a run, a checkpoint or a Hugging Face model.")
    try:
        return model.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise UserError(f"Cannot read {path}: {first_fault(error)}.") from error


def _fetch_tensors(name: str) -> tuple[Path, dict[str, Tensor]]:
    """Pickles are downloaded only for a model that has no safetensors."""
    for (whole, index, shards), read in [(_SAFETENSORS, read_tensors), (_PICKLES, _read_pickle)]:
        wanted = ["config.json", whole, index, shards, GENERATOR_FILE, SEGMENTS_FILE, *FILES]
        folder = fetch(name, wanted, [*_SAFETENSORS[:2], *_PICKLES[:2]])
        if (folder / whole).is_file():
            files = [whole]
        elif (folder / index).is_file():
            files = sorted({Path(file).name for file in _read_json(folder / index, _Index).weight_map.values()})
        else:
            continue
        return folder, {key: tensor for file in files for key, tensor in read(folder / file).items()}
    raise UserError(f"{name} has no {_SAFETENSORS[0]} or {_PICKLES[0]}. Write it out with save_pretrained.")


def _read_pickle(path: Path) -> dict[str, Tensor]:
    if torch.__version__ < "2.6":  # it compares as a version
        raise UserError(
            f"{path} holds pickled weights, which can run code when torch {torch.__version__} opens them. "
            "On a machine with torch 2.6 or later, load the model in Transformers and write it with save_pretrained."
        )
    try:
        return {str(key): tensor.detach() for key, tensor in torch.load(path, "cpu", weights_only=True).items()}
    except Exception as error:  # unpickling raises errors of any kind, and torch's own advise dropping `weights_only`
        raise UserError(
            f"Cannot read {path}: it is damaged, or holds more than tensors by name ({type(error).__name__}). "
            "Copy or download it again, or write the model out with save_pretrained."
        ) from error
