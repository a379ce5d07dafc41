import json
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from paribus.data.io.errors import DataError
from paribus.data.io.files import file_digest
from paribus.data.loader.objectives import objective_named
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.core.atomic import atomic_folder
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say
from paribus.engine.model.classifier import Coding
from paribus.engine.model.huggingface.config_json import ConfigFacts
from paribus.engine.model.huggingface.families import BERT, Family, family_of
from paribus.engine.model.huggingface.model_card import card, generates, joint_card
from paribus.engine.model.huggingface.names import GENERATOR_FILE, POSITION, SEGMENT, SEGMENTS_FILE, WORD
from paribus.engine.model.huggingface.provenance import provenance_entry
from paribus.engine.model.huggingface.read import read_huggingface_members
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.weights import hash_weights


def write_huggingface(members: Sequence[Pretrained], folder: Path) -> None:
    """`folder` may be new or empty, or hold this same export already. Nothing is ever overwritten."""
    first = members[0]
    for member in members:
        family_of(member)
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
    family, tokenizer, is_open = family_of(model), model.task_tokenizer(), generates(model)
    spaces_words = model.task and model.task.level == "word" and tokenizer.adds_prefix_space
    tokenizer.save(
        folder,
        open_ended=is_open,  # a prompt that ends in [SEP] is a text that is over
        separators=model.shape.separators,
        token_types=_gives_token_types(model, family),
        model_max_length=model.seq_len,
        split_special_tokens=bool(model.task),  # a "[SEP]" in a task's text is text
        **({"add_prefix_space": True} if spaces_words else {}),
    )
    model = _unstandardized(model)
    weights, config = dict(model.weights), _config(model, family, tokenizer)
    if model.task:  # the second half of a concatenation has no bias of its own
        weights.setdefault("classifier.bias", torch.zeros(model.task.outputs))
        if family.classifier_bias:
            weights.setdefault("pooler.bias", torch.zeros(model.shape.hidden))
    if generator := {name: weights.pop(name).clone() for name in list(weights) if name.startswith("generator")}:
        save_file(generator, folder / GENERATOR_FILE)
    tensors = their_tensors(weights, family, tokenizer.pad)
    if SEGMENT in weights and not family.has_segments:
        is_untied = f"{family.names.decoder}.weight" in tensors  # and so holds the words as they were
        tables = [SEGMENT] if is_untied else [SEGMENT, WORD]
        save_file({name: weights[name].clone() for name in tables}, folder / SEGMENTS_FILE)
        config["tie_word_embeddings"] = not is_untied
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    if is_open:  # or a pipeline runs past the last position
        limits = {key: config[key] for key in ("pad_token_id", "bos_token_id", "eos_token_id")}
        limits["max_length"] = model.seq_len
        (folder / "generation_config.json").write_text(json.dumps(limits, indent=2) + "\n")
    (folder / "README.md").write_text(card(model), encoding="utf-8")


def _gives_token_types(model: Pretrained, family: Family) -> bool:
    """A model with one segment keeps BERT's own tokenizer, unless it or its family reads pairs in another way."""
    shape, reads_pairs = model.shape, bool(model.task and model.task.texts == 2)
    is_berts = (shape.separators, shape.pooler) == (1, "tanh") and not reads_pairs
    return family.has_segments and (shape.segments > 1 or is_berts)


def _unstandardized(model: Pretrained) -> Pretrained:
    """With a last layer that gives the scores themselves."""
    if not model.task:
        return model
    coding, weights = model.task.coding, dict(model.weights)
    weights["classifier.weight"] = weights["classifier.weight"] * coding.deviation
    if "classifier.bias" in weights:
        weights["classifier.bias"] = weights["classifier.bias"] * coding.deviation + coding.mean
    return replace(model, weights=weights, task=replace(model.task, coding=Coding(coding.markers)))


def their_tensors(weights: dict[str, Tensor], family: Family = BERT, pad: int = 0) -> dict[str, Tensor]:
    weights, tensors = dict(weights), dict[str, Tensor]()
    if skipped := family.config.skipped_positions(pad):
        weights[POSITION] = torch.nn.functional.pad(weights[POSITION], (0, 0, skipped, 0))
    if SEGMENT in weights and not family.has_segments:  # every token has the first, but the decoder does not add it
        if "head.bias" in weights:
            tensors[f"{family.names.decoder}.weight"] = weights[WORD].clone()
        weights[WORD] = weights[WORD] + weights.pop(SEGMENT)[0]
    layers = sum(name.endswith(".qkv.weight") for name in weights)
    for name, weight in weights.items():
        names = family.names.of(name, layers)
        tensors |= {theirs: part.clone() for theirs, part in zip(names, weight.chunk(len(names)), strict=True)}
    return tensors


def _config(model: Pretrained, family: Family, tokenizer: Tokenizer) -> dict[str, Any]:
    labels = (model.task.labels or ("score",)) if model.task else ()
    classes = {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}
    is_causal = objective_named(model.objective).is_directional
    facts = ConfigFacts(model.shape, model.dropout, model.attention_dropout, is_causal, tokenizer.pad)
    return {
        "architectures": [family.architecture(model.objective, model.task)],
        "model_type": family.model_type,
        **family.fields(facts, model.task, tokenizer.cls, tokenizer.sep),
        **(classes if labels else {}),
        **({"problem_type": "regression"} if len(labels) == 1 else {}),  # or a pipeline takes a score's sigmoid
        "paribus": provenance_entry(model, family.stated(model.shape)),
        **{theirs: getattr(model.shape, ours) for theirs, ours in family.repeated_fields.items()},
    }
