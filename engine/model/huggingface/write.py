import json
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from paribus.data.io.errors import DataError
from paribus.data.io.files import file_digest
from paribus.data.loader.objectives import objective_named
from paribus.data.loader.objectives.masking import BERT_MASKING
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.core.atomic import atomic_folder
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say
from paribus.engine.model.classifier import Coding
from paribus.engine.model.huggingface.model_card import architecture, card, generates, joint_card
from paribus.engine.model.huggingface.names import DISCRIMINATOR_TYPE, GENERATOR_FILE, SHAPE_FIELDS, their_names
from paribus.engine.model.huggingface.read import Provenance, read_huggingface_members
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.weights import hash_weights


def write_huggingface(members: Sequence[Pretrained], folder: Path) -> None:
    """`folder` may be new or empty, or hold this same export already. Nothing is ever overwritten."""
    first = members[0]
    first.require_tokenizer()
    if not first.task:
        first.require_own_heads()
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Choose a new or empty folder.")
    if not folder.exists() or not any(folder.iterdir()):
        _write_all(members, folder)
    elif not _holds(folder, members):
        raise UserError(f"{folder} is not empty, and is not an export of {first.name}. Choose a new or empty folder.")


def _holds(folder: Path, members: Sequence[Pretrained]) -> bool:
    """The same model counts, though an earlier release or the user wrote other files around it."""
    if not (folder / "README.md").is_file():
        return False
    with tempfile.TemporaryDirectory() as scratch, suppress(DataError, UserError):  # of a model that we cannot read
        _write_all(members, fresh := Path(scratch))
        if _models_in(folder) == _models_in(fresh):
            pairs = [(file, folder / file.relative_to(fresh)) for file in fresh.rglob("*") if file.is_file()]
            if other := {old.name for new, old in pairs if not old.is_file() or file_digest(old) != file_digest(new)}:
                say(f"{folder} has this model already. A new folder would get another {', '.join(sorted(other))}.")
            return True
    return False


def _models_in(folder: Path) -> list[object]:
    return [
        (
            replace(each, name="", weights={}, tokenizer=None),
            hash_weights(each.weights),
            each.task_tokenizer().fingerprint,
        )
        for each in read_huggingface_members(str(folder))
    ]


def _write_all(members: Sequence[Pretrained], folder: Path) -> None:
    with atomic_folder(folder) as partial:
        if len(members) == 1:
            _write(members[0], partial)
            return
        (partial / "README.md").write_text(joint_card(members[0]), encoding="utf-8")
        for index, member in enumerate(members):
            _write(member, partial / str(index))


def _write(model: Pretrained, folder: Path) -> None:
    tokenizer, is_open = model.task_tokenizer(), generates(model)
    # A "[SEP]" in a task's text is text. A prompt that ends in [SEP] is a text that is over.
    tokenizer.save(folder, open_ended=is_open, model_max_length=model.seq_len, split_special_tokens=bool(model.task))
    model = _unstandardized(model)
    weights = dict(model.weights)
    if model.task:  # the second half of a concatenation has no bias of its own
        weights.setdefault("classifier.bias", torch.zeros(model.task.outputs))
    config = _config(model, tokenizer)
    generator = {name: weights.pop(name).clone() for name in list(weights) if name.startswith("generator")}
    tensors = their_tensors(weights)
    if generator:
        save_file(generator, folder / GENERATOR_FILE)
        tensors = {re.sub(r"^bert\.", "electra.", name): tensor for name, tensor in tensors.items()}
        config |= {"model_type": DISCRIMINATOR_TYPE, "embedding_size": model.shape.hidden}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    if is_open:  # or a pipeline runs past the last position
        limits = {key: value for key, value in config.items() if key.endswith("_token_id")} | {
            "max_length": model.seq_len
        }
        (folder / "generation_config.json").write_text(json.dumps(limits, indent=2) + "\n")
    (folder / "README.md").write_text(card(model), encoding="utf-8")


def _unstandardized(model: Pretrained) -> Pretrained:
    """With a last layer that gives the scores themselves."""
    if not model.task:
        return model
    coding, weights = model.task.coding, dict(model.weights)
    weights["classifier.weight"] = weights["classifier.weight"] * coding.deviation
    if "classifier.bias" in weights:
        weights["classifier.bias"] = weights["classifier.bias"] * coding.deviation + coding.mean
    return replace(model, weights=weights, task=replace(model.task, coding=Coding(coding.markers)))


def their_tensors(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name, weight in weights.items():
        names = their_names(name)
        tensors |= {theirs: part.clone() for theirs, part in zip(names, weight.chunk(len(names)), strict=True)}
    return tensors


def _config(model: Pretrained, tokenizer: Tokenizer) -> dict[str, object]:
    labels = (model.task.labels or ("score",)) if model.task else ()
    classes = {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}
    origin = Provenance(objective=model.objective, seq_len=model.seq_len, task=model.task, masking=model.masking)
    return {
        "architectures": [architecture(model)],
        "model_type": "bert",
        **{theirs: getattr(model.shape, ours) for ours, theirs in SHAPE_FIELDS.items()},
        "hidden_act": "gelu",
        "hidden_dropout_prob": model.dropout,
        "attention_probs_dropout_prob": model.attention_dropout,
        "is_decoder": objective_named(model.objective).is_directional,
        "tie_word_embeddings": True,
        "pad_token_id": tokenizer.pad,
        "bos_token_id": tokenizer.cls,
        "eos_token_id": tokenizer.sep,
        **(classes if labels else {}),
        **({"problem_type": "regression"} if len(labels) == 1 else {}),  # or a pipeline takes a score's sigmoid
        "paribus": origin.model_dump(exclude={"masking"} if model.masking == BERT_MASKING else None),
    }
