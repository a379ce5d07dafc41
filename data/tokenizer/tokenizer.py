"""A `tokenizers` pipeline with BERT's special tokens, which never truncates, pads or draws at random."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers.processors import TemplateProcessing

from paribus.data.io.errors import DataError
from paribus.data.io.files import json_digest, write_text
from paribus.data.io.hub import fetch
from paribus.data.tokenizer.encoding import Encode, encode, fastest_encode
from paribus.data.tokenizer.vocab_files import ADDED_TOKENS, BPE_VOCAB, MERGES, read_definition, vocab_of
from paribus.data.tokenizer.vocabulary import Vocabulary, continuing_ids

DEFINITION, VOCAB, CONFIG = "tokenizer.json", "vocab.txt", "tokenizer_config.json"
FILES = (DEFINITION, VOCAB, CONFIG, ADDED_TOKENS, BPE_VOCAB, MERGES)

_MAIN_FILES = (DEFINITION, VOCAB, BPE_VOCAB)  # the preferred one first
_ALIASES = {
    "cls": ("[CLS]", "<s>", "<cls>", "<bos>"),
    "sep": ("[SEP]", "</s>", "<sep>", "<eos>"),
    "mask": ("[MASK]", "<mask>"),
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
}
# Transformers lets these keys of the config override a BertNormalizer's fields.
_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def has_tokenizer(folder: Path) -> bool:
    kinds = [DEFINITION], [VOCAB], [BPE_VOCAB, MERGES]
    return any(all((folder / name).is_file() for name in kind) for kind in kinds)


def tokenizer_files(folder: Path) -> list[Path]:
    """The tokenizer under its usual name, or else those named as Megatron's and OpenAI's are: `gpt2-vocab.json`."""
    usual = [folder / name for name in _MAIN_FILES if (folder / name).is_file()]
    return usual[:1] or sorted(path for name in (*_MAIN_FILES, "encoder.json") for path in folder.glob(f"*{name}"))


class Tokenizer:
    def __init__(self, definition: str, config: Mapping[str, Any] | None = None) -> None:
        """From the text of a tokenizer.json and the content of a tokenizer_config.json."""
        config = config or {}
        backend = tokenizers.Tokenizer.from_str(definition)
        backend.no_truncation()
        backend.no_padding()
        if isinstance(backend.model, tokenizers.models.BPE):
            backend.model.dropout = None
        if isinstance(backend.normalizer, tokenizers.normalizers.BertNormalizer):
            for key in _NORMALIZER_KEYS.keys() & config.keys():
                setattr(backend.normalizer, _NORMALIZER_KEYS[key], config[key])

        self.given_size: int = max(backend.get_vocab().values(), default=-1) + 1  # before any token is appended
        self._roles = _assign_roles(backend, config)
        vocab = backend.get_vocab()
        ids: dict[str, int] = {role: vocab[token] for role, token in self._roles.items()}
        self.cls, self.sep, self.mask, self.pad = ids["cls"], ids["sep"], ids["mask"], ids["pad"]
        self.unk = ids.get("unk")
        self.special_ids = frozenset(id_ for id_, token in backend.get_added_tokens_decoder().items() if token.special)
        self.size: int = max(vocab.values()) + 1
        self.is_unigram = isinstance(backend.model, tokenizers.models.Unigram)

        backend.post_processor = self._template(separators=1, token_types=True)
        backend.encode_special_tokens = True  # that is, encode them as ordinary text
        self._backend = backend

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self._backend.to_str(), self._config())  # the backend's own pickle loses a setting

    @classmethod
    def load(cls, source: str | Path) -> Tokenizer:
        """From a Hub name, a folder, a tokenizer.json, a vocab.txt, or a vocab.json with its merges.txt."""
        path = Path(source).expanduser()
        if not path.is_file():
            if not path.exists() and (isinstance(source, Path) or path.suffix in (".json", ".txt")):
                raise DataError(f"The tokenizer {source} does not exist. Check the path.")
            path = _main_file(str(source))
        path = vocab_of(path)
        config_path = path.with_name(CONFIG)
        try:
            configured = path.name in _MAIN_FILES and config_path.is_file()
            config = json.loads(config_path.read_bytes()) if configured else {}
            return cls(read_definition(path, config), config)
        except DataError:
            raise
        except Exception as error:  # `tokenizers` raises Exception itself
            raise DataError(
                f"Cannot read {path}, or the {CONFIG} beside it, as a tokenizer: {error}. "
                f"Give a {DEFINITION}, a WordPiece {VOCAB}, or a {BPE_VOCAB} with its {MERGES}."
            ) from error

    def save(
        self, folder: Path, *, open_ended: bool = False, separators: int = 1, token_types: bool = True, **options: Any
    ) -> None:
        """All arguments but `folder` are for Transformers.

        With `open_ended`, it puts no [SEP] after a single text. It puts `separators` of them between those of a pair.
        """
        folder.mkdir(parents=True, exist_ok=True)
        config, definition = self._config(), self._backend.to_str()
        if (separators, token_types) != (1, True):  # files for BERT stay as earlier releases wrote them
            backend = tokenizers.Tokenizer.from_str(definition)
            backend.post_processor = self._template(separators, token_types)
            definition = backend.to_str()
            if not token_types:
                config["model_input_names"].remove("token_type_ids")
            if self.adds_prefix_space:  # or Transformers 4 turns it off
                config["add_prefix_space"] = True
        write_text(folder / CONFIG, json.dumps(config | options, indent=2) + "\n")
        if open_ended:
            content = json.loads(definition)
            content["post_processor"]["single"].pop()
            definition = json.dumps(content)
        write_text(folder / DEFINITION, definition)

    def encode(self, texts: Sequence[str], *, specials: bool = False) -> list[list[int]]:
        """Ids with no [CLS] or [SEP] added. Only with `specials` does a "[MASK]" in a text give the special token."""
        if specials:
            return encode(self._backend_with_specials, texts)
        reserved = self.special_ids - {self.unk}
        return [ids if reserved.isdisjoint(ids) else self._spell_out(ids) for ids in self._encode_text(texts)]

    def markers_in(self, text: str) -> tuple[str, ...]:
        """The special tokens with no role that `text` holds, such as the [E1] that a user added."""
        specials = (self._backend.id_to_token(id_) or "" for id_ in sorted(self.special_ids))
        return tuple(token for token in specials if token not in self._roles.values() and token in text)

    def finding(self, markers: Collection[str]) -> Tokenizer:
        """The same, but that these special tokens are ordinary ones, which a text can hold."""
        if not markers:
            return self
        definition = json.loads(self._backend.to_str())
        for token in definition["added_tokens"]:
            token["special"] &= token["content"] not in markers
        return Tokenizer(json.dumps(definition), self._config())

    @cached_property
    def for_words(self) -> Tokenizer:
        """The same, but that it spells a word on its own as it would inside a sentence.

        Byte-level BPE makes the space before a word part of its first token, so it has to add one.
        """
        definition = json.loads(self._backend.to_str())
        splitter = definition["pre_tokenizer"] or {}
        steps = [step for step in splitter.get("pretokenizers", [splitter]) if step.get("type") == "ByteLevel"]
        for step in steps:
            step["add_prefix_space"] = True
        return Tokenizer(json.dumps(definition), self._config()) if steps else self

    @property
    def adds_prefix_space(self) -> bool:
        return bool(getattr(self._backend.pre_tokenizer, "add_prefix_space", False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._backend.decode(list(ids)))

    def special_id(self, token: str) -> int | None:
        id_: int | None = self._backend.token_to_id(token)
        return id_ if id_ in self.special_ids else None

    def dropped(self, texts: Sequence[str]) -> int:
        """How many characters `encode` leaves out, as a BPE model with no unknown token does with those it lacks."""
        marking = self._backend_marking_drops
        return sum(ids.count(self.size) for ids in encode(marking, texts)) if marking else 0

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.size, self.cls, self.sep, self.mask, self.special_ids, continuing_ids(self._backend))

    @cached_property
    def fingerprint(self) -> str:
        """Covers everything that decides the ids of a text."""
        definition = json.loads(self._backend.to_str())
        model = definition["model"]
        # Releases differ in whether a merge is written as "a b" or as ["a", "b"].
        merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model.pop("merges", [])]
        pipeline = {key: definition[key] for key in ("normalizer", "pre_tokenizer", "added_tokens")}
        return json_digest([model.pop("vocab"), merges, _canonical(model), _canonical(pipeline), self._roles])

    @cached_property
    def vocabulary_fingerprint(self) -> str:
        """Covers the map from tokens to ids."""
        return json_digest(self._backend.get_vocab())

    @cached_property
    def _encode_text(self) -> Encode:
        return fastest_encode(self._backend)

    @cached_property
    def _backend_with_specials(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_str(self._backend.to_str())

    @cached_property
    def _backend_marking_drops(self) -> tokenizers.Tokenizer | None:
        """Gives the id `size` for each dropped character. None if the model can drop none."""
        definition = json.loads(self._backend.to_str())
        model = definition["model"]
        if model["type"] != "BPE" or model["unk_token"]:
            return None
        byte_level = '"ByteLevel"' in json.dumps(definition["pre_tokenizer"])
        if byte_level and model["vocab"].keys() >= set(tokenizers.pre_tokenizers.ByteLevel.alphabet()):
            return None
        model["vocab"] |= {**self._backend.get_vocab(), "\0dropped": self.size}
        model |= {"unk_token": "\0dropped", "fuse_unk": False}
        return tokenizers.Tokenizer.from_str(json.dumps(definition))

    def _spell_out(self, ids: list[int]) -> list[int]:
        """Replace special tokens by their characters: some models find "<s>" in a text as they find any word."""
        spelled = []
        for id_ in ids:
            if id_ == self.unk or id_ not in self.special_ids:
                spelled.append(id_)
            else:
                characters = encode(self._backend, list(self._backend.id_to_token(id_) or ""))
                spelled += [i for part in characters for i in part if i == self.unk or i not in self.special_ids]
        return spelled

    def _template(self, separators: int, token_types: bool) -> TemplateProcessing:
        second, ids = int(token_types), {"cls": self.cls, "sep": self.sep}
        return TemplateProcessing(
            single="cls $A sep",
            pair=["cls", "$A", "sep", *[f"sep:{second}"] * (separators - 1), f"$B:{second}", f"sep:{second}"],
            special_tokens=[{"id": role, "ids": [id_], "tokens": [self._roles[role]]} for role, id_ in ids.items()],
        )

    def _config(self) -> dict[str, Any]:
        config = {
            # BertTokenizer would rebuild the pipeline from its own defaults; this class takes the file as it is.
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
            **{f"{role}_token": token for role, token in self._roles.items()},
        }
        if isinstance(normalizer := self._backend.normalizer, tokenizers.normalizers.BertNormalizer):
            config |= {key: getattr(normalizer, field) for key, field in _NORMALIZER_KEYS.items()}
        return config


def _main_file(source: str) -> Path:
    found = tokenizer_files(fetch(source, FILES, needed=_MAIN_FILES))
    if not found:
        raise DataError(f"{source} holds none of {', '.join(_MAIN_FILES)}. Give a tokenizer that has one of them.")
    if len(found) > 1:
        raise DataError(f"{source} holds both {found[0].name} and {found[1].name}. Give the right file itself.")
    return found[0]


def _assign_roles(backend: tokenizers.Tokenizer, config: Mapping[str, Any]) -> dict[str, str]:
    """Find each role's token and mark it special. Missing ones are appended, except the unknown token."""
    roles: dict[str, str] = {}
    for role, aliases in _ALIASES.items():
        named = config.get(f"{role}_token")
        names = [named["content"] if isinstance(named, dict) else named, *aliases]
        if role == "unk":
            names.insert(0, getattr(backend.model, "unk_token", None))
        found = [name for name in names if name and backend.token_to_id(name) is not None]
        if found or role != "unk":
            roles[role] = (found or aliases)[0]
    special = {token.content for token in backend.get_added_tokens_decoder().values() if token.special}
    backend.add_special_tokens([token for token in roles.values() if token not in special])
    return roles


def _canonical(node: Any) -> Any:
    """Leave out options that are off, which is how a new release of `tokenizers` adds one."""
    if isinstance(node, list):
        return [_canonical(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("type") == "BertNormalizer" and node["strip_accents"] is None:
        node = {**node, "strip_accents": node["lowercase"]}
    return {key: _canonical(value) for key, value in node.items() if value}
