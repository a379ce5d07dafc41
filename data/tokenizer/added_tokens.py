"""Tokens that Transformers added to a vocabulary file, and keeps beside it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from paribus.data.io.errors import DataError

ADDED_TOKENS = "added_tokens.json"


def restore_added_tokens(tokenizer: Tokenizer, path: Path, config: Mapping[str, Any]) -> None:
    """They are in the config now, and were in a file of their own before."""
    older = path.with_name(ADDED_TOKENS)
    added = {}
    if "added_tokens_decoder" in config:
        added = {int(id_): AddedToken(**fields) for id_, fields in config["added_tokens_decoder"].items()}
    elif path.stem == "vocab" and older.is_file():
        added = {id_: AddedToken(content) for content, id_ in json.loads(older.read_bytes()).items()}
    for id_, token in sorted(added.items()):
        tokenizer.add_tokens([token])
        if tokenizer.token_to_id(token.content) != id_:
            raise DataError(f"The added token '{token.content}' has the id {id_}, which does not follow {path}.")
