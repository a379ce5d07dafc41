import json
import tempfile
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from paribus.data.files import file_digest
from paribus.data.tokenizer import Tokenizer
from paribus.engine.errors import UserError
from paribus.engine.folders import atomic_folder
from paribus.engine.model.huggingface.names import SHAPE_FIELDS, their_names
from paribus.engine.model.huggingface.read import Provenance
from paribus.engine.model.pretrained import Pretrained

_CARD = """# {title}

Exported by paribus. `paribus.load(folder)` opens it, and so does Transformers:

```python
from transformers import AutoTokenizer, {architecture}

tokenizer = AutoTokenizer.from_pretrained(folder)
model = {architecture}.from_pretrained(folder)
inputs = tokenizer(text, return_tensors="pt")
{usage}
```
"""
_FORWARD = "logits = model(**inputs).logits"
_BACKWARD = """
# This model reads from right to left, and Transformers can only mask the future. So flip the tokens together with
# their positions, and flip the result back. Called in the usual way, the model gives nonsense.
inputs["position_ids"] = inputs["attention_mask"].cumsum(1) - 1
logits = model(**{name: value.flip(1) for name, value in inputs.items()}).logits.flip(1)"""
_CARDS = {
    "mlm": ("A masked language model", "BertForMaskedLM", _FORWARD),
    "l2r": ("A left-to-right language model: each position predicts the next token", "BertLMHeadModel", _FORWARD),
    "r2l": ("A right-to-left language model: each position predicts the previous token", "BertLMHeadModel", _BACKWARD),
}


def write_huggingface(model: Pretrained, folder: Path) -> None:
    """`folder` may be new or empty, or hold this same export already. Nothing is ever overwritten."""
    model.require_head()
    model.require_tokenizer()
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Choose a new or empty folder.")
    if not folder.exists() or not any(folder.iterdir()):
        with atomic_folder(folder) as partial:
            _write(model, partial)
    elif not _holds(folder, model):
        raise UserError(f"{folder} is not empty, and is not an export of {model.name}. Choose a new or empty folder.")


def _holds(folder: Path, model: Pretrained) -> bool:
    if not (folder / "model.safetensors").is_file():
        return False
    with tempfile.TemporaryDirectory() as scratch:
        _write(model, Path(scratch))
        pairs = [(file, folder / file.name) for file in Path(scratch).iterdir()]
        return all(old.is_file() and file_digest(old) == file_digest(new) for new, old in pairs)


def _write(model: Pretrained, folder: Path) -> None:
    title, architecture, usage = _CARDS[model.objective]
    tokenizer = model.require_tokenizer()
    tokenizer.save(folder)
    save_file(their_tensors(model.weights), folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(_config(model, tokenizer, architecture), indent=2) + "\n")
    (folder / "README.md").write_text(_CARD.format(title=title, architecture=architecture, usage=usage))


def their_tensors(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name, weight in weights.items():
        names = their_names(name)
        tensors |= {theirs: part.clone() for theirs, part in zip(names, weight.chunk(len(names)), strict=True)}
    return tensors


def _config(model: Pretrained, tokenizer: Tokenizer, architecture: str) -> dict[str, object]:
    return {
        "architectures": [architecture],
        "model_type": "bert",
        **{theirs: getattr(model.shape, ours) for ours, theirs in SHAPE_FIELDS.items()},
        "hidden_act": "gelu",
        "hidden_dropout_prob": model.dropout,
        "attention_probs_dropout_prob": model.attention_dropout,
        "is_decoder": model.objective != "mlm",
        "tie_word_embeddings": True,
        "pad_token_id": tokenizer.pad,
        "bos_token_id": tokenizer.cls,
        "eos_token_id": tokenizer.sep,
        "paribus": Provenance(objective=model.objective, seq_len=model.seq_len).model_dump(),
    }
