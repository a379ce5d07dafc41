"""What Transformers calls our weights and the fields of our shape."""

import re
from collections.abc import Collection

SHAPE_FIELDS = {
    "vocabulary": "vocab_size",
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "intermediate": "intermediate_size",
    "positions": "max_position_embeddings",
    "segments": "type_vocab_size",
    "eps": "layer_norm_eps",
}
DISCRIMINATOR_TYPE = "electra"  # a BERT with another head, and this word for `bert` in its weights' names
GENERATOR_FILE = "generator.safetensors"  # beside it, under our own names

_OUTSIDE_BLOCKS = {
    "encoder.embedding.word": "bert.embeddings.word_embeddings.weight",
    "encoder.embedding.position": "bert.embeddings.position_embeddings.weight",
    "encoder.embedding.segment": "bert.embeddings.token_type_embeddings.weight",
    "encoder.embedding.norm.weight": "bert.embeddings.LayerNorm.weight",
    "encoder.embedding.norm.bias": "bert.embeddings.LayerNorm.bias",
    "head.transform.weight": "cls.predictions.transform.dense.weight",
    "head.transform.bias": "cls.predictions.transform.dense.bias",
    "head.norm.weight": "cls.predictions.transform.LayerNorm.weight",
    "head.norm.bias": "cls.predictions.transform.LayerNorm.bias",
    "head.bias": "cls.predictions.bias",
    "pooler.weight": "bert.pooler.dense.weight",
    "pooler.bias": "bert.pooler.dense.bias",
    "classifier.weight": "classifier.weight",
    "classifier.bias": "classifier.bias",
    "detector.transform.weight": "discriminator_predictions.dense.weight",
    "detector.transform.bias": "discriminator_predictions.dense.bias",
    "detector.logit.weight": "discriminator_predictions.dense_prediction.weight",
    "detector.logit.bias": "discriminator_predictions.dense_prediction.bias",
}
_IN_A_BLOCK = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
    "mlp_norm": ["output.LayerNorm"],
}


def their_names(name: str) -> list[str]:
    """The tensors that make up our weight `name`, when they are stacked by rows."""
    if match := re.fullmatch(r"encoder\.blocks\.(\d+)\.(\w+)\.(\w+)", name):
        return [f"bert.encoder.layer.{match[1]}.{part}.{match[3]}" for part in _IN_A_BLOCK[match[2]]]
    return [_OUTSIDE_BLOCKS[name]]


def plain_names(names: Collection[str]) -> list[str]:
    """Without what wrappers added: torch's own at any depth, and whatever stands before the one encoder."""
    names = [re.sub(r"^electra\.", "bert.", name) for name in names]
    names = [re.sub(r"\b_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.", "", name) for name in names]
    starts = [re.fullmatch(r"(.*?)(bert\.)?embeddings\.position_embeddings\.weight", name) for name in names]
    prefixes = [start[1] for start in starts if start]
    return [_modern_name(name.removeprefix(prefixes[0] if len(prefixes) == 1 else "")) for name in names]


def _modern_name(name: str) -> str:
    """A bare encoder is stored without its prefix, and old checkpoints have TensorFlow's words for a norm."""
    name = f"bert.{name}" if name.startswith(("embeddings.", "encoder.", "pooler.")) else name
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
