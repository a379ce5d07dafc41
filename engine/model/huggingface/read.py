from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError
from torch import Tensor

from paribus.data.io.hub import fetch
from paribus.data.loader.objectives import ObjectiveName
from paribus.data.loader.objectives.masking import BERT_MASKING, Masking
from paribus.data.tokenizer.tokenizer import FILES, Tokenizer, has_tokenizer
from paribus.engine.config.settings import Rate
from paribus.engine.core.exceptions import UserError, first_fault
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.huggingface.names import (
    DISCRIMINATOR_TYPE,
    GENERATOR_FILE,
    SHAPE_FIELDS,
    plain_names,
    their_names,
)
from paribus.engine.model.pretrained import Pretrained, read_tensors
from paribus.engine.model.shape import Shape
from paribus.engine.model.weights import weight_shapes

_SAFETENSORS = "model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"  # whole, index, shards
_PICKLES = "pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"
_DECODER = "cls.predictions.decoder"

M = TypeVar("M", bound=BaseModel)


class Provenance(BaseModel):
    """The `paribus` entry of an exported config.json. Transformers has no field for a model's direction."""

    version: int = Field(default=1, le=1)
    objective: ObjectiveName
    seq_len: PositiveInt
    task: TaskHead | None = None
    masking: Masking = BERT_MASKING


class _Kind(BaseModel, protected_namespaces=()):
    model_type: str = "bert"  # the first conversions of Google's models name no type
    paribus: object = None


class _Config(BaseModel, allow_inf_nan=False):
    """The fields that decide what a BERT computes, with the defaults of Transformers."""

    vocab_size: PositiveInt = 30522
    num_hidden_layers: int = Field(default=12, ge=1, le=1024)
    hidden_size: int = Field(default=768, ge=1, le=2**16)
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    max_position_embeddings: int = Field(default=512, ge=3, le=2**16)
    type_vocab_size: PositiveInt = 2
    layer_norm_eps: PositiveFloat = 1e-12
    hidden_dropout_prob: Rate = 0.1
    attention_probs_dropout_prob: Rate = 0.1
    hidden_act: str = "gelu"
    position_embedding_type: str | None = "absolute"
    is_decoder: bool = False
    add_cross_attention: bool = False
    auto_map: dict[str, Any] | None = None
    paribus: Provenance | None = None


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
    kind = _read_json(path, _Kind)
    if kind.model_type != "bert" and not (kind.model_type == DISCRIMINATOR_TYPE and kind.paribus):
        raise UserError(f"{name} is not a BERT: its model_type is '{kind.model_type}'.")
    config = _read_json(path, _Config)
    if reason := _difference(config):
        raise UserError(f"{name} is not the BERT that paribus implements: {reason}.")
    shape = Shape(**{ours: getattr(config, theirs) for ours, theirs in SHAPE_FIELDS.items()})

    folder, tensors = _fetch_tensors(name)
    task = config.paribus.task if config.paribus else None
    weights = _convert(tensors, shape, task, name)
    if config.paribus and kind.model_type == DISCRIMINATOR_TYPE:
        weights |= _electra_heads(tensors, folder, weight_shapes(shape, config.paribus.objective), name)
    tokenizer = Tokenizer.load(folder) if has_tokenizer(folder) else None
    if tokenizer and tokenizer.size > shape.vocabulary:
        raise UserError(
            f"The tokenizer of {name} has {tokenizer.size:,} tokens, and its model only {shape.vocabulary:,}. "
            "After adding tokens in Transformers, call resize_token_embeddings and save the model again."
        )
    origin = config.paribus or Provenance(
        objective="l2r" if config.is_decoder else "mlm", seq_len=min(shape.positions, 512)
    )
    rates = config.hidden_dropout_prob, config.attention_probs_dropout_prob
    return Pretrained(name, shape, origin.objective, origin.seq_len, *rates, weights, tokenizer, task, origin.masking)


def _read_json(path: Path, model: type[M]) -> M:
    if not path.is_file():
        raise UserError(f"{path.parent} has no {path.name}. Give a run, a checkpoint or a Hugging Face BERT.")
    try:
        return model.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise UserError(f"Cannot read {path}: {first_fault(error)}.") from error


def _difference(config: _Config) -> str | None:
    if config.auto_map:
        return "it brings its own modelling code (auto_map)"
    if config.hidden_act not in ("gelu", "gelu_python"):
        return f"its hidden_act is '{config.hidden_act}', not the erf 'gelu'"
    if config.position_embedding_type not in (None, "absolute"):
        return f"its position_embedding_type is '{config.position_embedding_type}', not 'absolute'"
    if config.add_cross_attention:
        return "it has cross-attention"
    if config.hidden_size % config.num_attention_heads:
        return f"{config.num_attention_heads} heads do not divide its width of {config.hidden_size}"
    return None


def _fetch_tensors(name: str) -> tuple[Path, dict[str, Tensor]]:
    """Pickles are downloaded only for a model that has no safetensors."""
    for (whole, index, shards), read in [(_SAFETENSORS, read_tensors), (_PICKLES, _read_pickle)]:
        folder = fetch(
            name, ["config.json", whole, index, shards, GENERATOR_FILE, *FILES], [*_SAFETENSORS[:2], *_PICKLES[:2]]
        )
        if (folder / whole).is_file():
            files = [whole]
        elif (folder / index).is_file():
            files = sorted({Path(file).name for file in _read_json(folder / index, _Index).weight_map.values()})
        else:
            continue
        tensors = {key: tensor for file in files for key, tensor in read(folder / file).items()}
        return folder, dict(zip(plain_names(tensors), tensors.values(), strict=True))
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


def _convert(tensors: dict[str, Tensor], shape: Shape, task: TaskHead | None, name: str) -> dict[str, Tensor]:
    _untie(tensors, name)
    has_head = any(key.startswith("cls.predictions.transform.") for key in tensors)
    weights = {}
    for ours, size in weight_shapes(shape).items():
        if has_head or not ours.startswith("head."):
            parts = their_names(ours)
            expected = [size[0] // len(parts), *size[1:]]
            weights[ours] = torch.cat([_take(tensors, part, expected, name) for part in parts])
    rows = {"pooler": shape.hidden} if task or "bert.pooler.dense.weight" in tensors else {}
    for layer, count in (rows | ({"classifier": task.outputs} if task else {})).items():
        for ours, expected in [(f"{layer}.weight", [count, shape.hidden]), (f"{layer}.bias", [count])]:
            weights[ours] = _take(tensors, their_names(ours)[0], expected, name)
    # Other trainers' task heads may stay behind, but an encoder with parts that we lack computes something else.
    left = [key for key in tensors if not key.endswith("_ids")]  # those are buffers of constants
    if extra := [key for key in left if key.startswith(("bert.encoder.", "bert.embeddings."))]:
        raise UserError(f"{name} has weights that its config.json does not account for, such as {extra[0]}.")
    return weights


def _electra_heads(
    tensors: dict[str, Tensor], folder: Path, sizes: dict[str, torch.Size], name: str
) -> dict[str, Tensor]:
    """Transformers leaves the generator behind when it saves the model again."""
    weights, has_generator = {}, (folder / GENERATOR_FILE).is_file()
    generator = read_tensors(folder / GENERATOR_FILE) if has_generator else {}
    for ours, size in sizes.items():
        if ours.startswith("detector.") and their_names("detector.logit.bias")[0] in tensors:
            weights[ours] = _take(tensors, their_names(ours)[0], list(size), name)
        elif ours.startswith("generator") and has_generator:
            weights[ours] = _take(generator, ours, list(size), name)
    return weights


def _untie(tensors: dict[str, Tensor], name: str) -> None:
    """A file may hold either name of a tied tensor, or both."""
    for kind, ours in [("weight", "encoder.embedding.word"), ("bias", "head.bias")]:
        if (decoder := tensors.pop(f"{_DECODER}.{kind}", None)) is None:
            continue
        (tied,) = their_names(ours)
        if kind == "weight" and not torch.equal(tensors.get(tied, decoder), decoder):
            raise UserError(
                f"{name} is not the BERT that paribus implements: its decoder is not tied to its embeddings."
            )
        tensors[tied] = decoder


def _take(tensors: dict[str, Tensor], key: str, expected: list[int], name: str) -> Tensor:
    if key not in tensors:
        others = f" Its other names include {next(iter(tensors))[:100]}." if tensors else ""
        raise UserError(f"{name} is not a whole BERT: its weights lack {key}.{others}")
    tensor = tensors.pop(key)
    if list(tensor.shape) != expected:
        raise UserError(f"{key} of {name} has the shape {list(tensor.shape)}, but its config.json implies {expected}.")
    if not tensor.is_floating_point() or tensor.element_size() < 2:
        raise UserError(f"{key} of {name} is quantized ({tensor.dtype}). Give weights in fp32, fp16 or bf16.")
    return tensor.float()
