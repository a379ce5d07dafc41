"""What Transformers calls our weights and the fields of our shape."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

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
WORD, POSITION, SEGMENT = (f"encoder.embedding.{table}" for table in ("word", "position", "segment"))
# Beside their files, under our own names:
GENERATOR_FILE = "generator.safetensors"
SEGMENTS_FILE = "segments.safetensors"  # the tables whose sum a family with no segments has as its words


@dataclass(frozen=True)
class WeightNames:
    """A key is one of our tensors, or a layer with its `weight` and `bias`. `{base}` is their name for the encoder."""

    base: str
    outside_blocks: Mapping[str, str]
    in_a_block: Mapping[str, Sequence[str]]  # the parts that ours stacks by rows
    last_norm: str | None  # if the last block's has a name of its own
    decoder: str
    head: tuple[str, ...]  # with the decoder, the modules of the language-model head, in the order that they run
    sign_of_head: str  # how a name starts that only a model with that head has
    body: tuple[str, ...]  # the modules in `base` that make up our encoder

    def of(self, name: str, layers: int) -> list[str]:
        """The tensors that make up our weight `name`."""
        layer, _, kind = name.rpartition(".")
        if match := re.fullmatch(r"encoder\.blocks\.(\d+)\.(\w+)", layer):
            index, parts = int(match[1]), self.in_a_block[match[2]]
            if self.last_norm and (index, match[2]) == (layers - 1, "mlp_norm"):
                parts = [self.last_norm]
            return [f"{part}.{kind}".format(base=self.base, this=index, next=index + 1) for part in parts]
        return [(self.outside_blocks.get(name) or f"{self.outside_blocks[layer]}.{kind}").format(base=self.base)]

    def plain(self, names: Collection[str]) -> list[str]:
        """Without what wrappers added: torch's own at any depth, and whatever stands before the one encoder."""
        names = [re.sub(r"\b_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.", "", name) for name in names]
        # Not the words, which a file may hold under the decoder's name.
        landmark = self.outside_blocks.get(POSITION) or f"{self.outside_blocks['encoder.embedding.norm']}.weight"
        pattern = rf"(.*?)({self.base}\.)?{re.escape(landmark.removeprefix('{base}.'))}"
        prefixes = [start[1] for name in names if (start := re.fullmatch(pattern, name))]
        return [self._modern(name.removeprefix(prefixes[0] if len(prefixes) == 1 else "")) for name in names]

    def _modern(self, name: str) -> str:
        """A bare encoder is stored without its prefix, and old checkpoints have TensorFlow's words for a norm."""
        name = f"{self.base}.{name}" if name.partition(".")[0] in (*self.body, "pooler") else name
        return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


_BERT_EMBEDDINGS = {
    WORD: "{base}.embeddings.word_embeddings.weight",
    POSITION: "{base}.embeddings.position_embeddings.weight",
    SEGMENT: "{base}.embeddings.token_type_embeddings.weight",
    "encoder.embedding.norm": "{base}.embeddings.LayerNorm",
}
BERT_NAMES = WeightNames(
    base="bert",
    outside_blocks={
        **_BERT_EMBEDDINGS,
        "head.transform": "cls.predictions.transform.dense",
        "head.norm": "cls.predictions.transform.LayerNorm",
        "head.bias": "cls.predictions.bias",
        "pooler": "{base}.pooler.dense",
        "classifier": "classifier",
        "detector.transform": "discriminator_predictions.dense",
        "detector.logit": "discriminator_predictions.dense_prediction",
    },
    in_a_block={
        "qkv": [f"{{base}}.encoder.layer.{{this}}.attention.self.{part}" for part in ("query", "key", "value")],
        "out": ["{base}.encoder.layer.{this}.attention.output.dense"],
        "attention_norm": ["{base}.encoder.layer.{this}.attention.output.LayerNorm"],
        "up": ["{base}.encoder.layer.{this}.intermediate.dense"],
        "down": ["{base}.encoder.layer.{this}.output.dense"],
        "mlp_norm": ["{base}.encoder.layer.{this}.output.LayerNorm"],
    },
    last_norm=None,
    decoder="cls.predictions.decoder",
    head=("cls",),
    sign_of_head="cls.predictions.transform.",
    body=("embeddings", "encoder"),
)
ELECTRA_NAMES = replace(BERT_NAMES, base="electra")
ROBERTA_NAMES = replace(
    BERT_NAMES,
    base="roberta",
    outside_blocks={
        **_BERT_EMBEDDINGS,
        "head.transform": "lm_head.dense",
        "head.norm": "lm_head.layer_norm",
        "head.bias": "lm_head.bias",
        "pooler": "classifier.dense",  # no class of theirs reads `roberta.pooler`
        "classifier": "classifier.out_proj",
    },
    decoder="lm_head.decoder",
    head=("lm_head",),
    sign_of_head="lm_head.dense.",
)
MODERN_NAMES = WeightNames(
    base="model",
    outside_blocks={
        WORD: "{base}.embeddings.tok_embeddings.weight",
        "encoder.embedding.norm": "{base}.embeddings.norm",
        "head.transform": "head.dense",
        "head.norm": "head.norm",
        "head.bias": "decoder.bias",
        "pooler": "head.dense",
        "pooler_norm": "head.norm",
        "classifier": "classifier",
    },
    in_a_block={  # we name a norm after the branch before it, and they after the branch that it feeds
        "qkv": ["{base}.layers.{this}.attn.Wqkv"],
        "out": ["{base}.layers.{this}.attn.Wo"],
        "attention_norm": ["{base}.layers.{this}.mlp_norm"],
        "up": ["{base}.layers.{this}.mlp.Wi"],
        "down": ["{base}.layers.{this}.mlp.Wo"],
        "mlp_norm": ["{base}.layers.{next}.attn_norm"],
    },
    last_norm="{base}.final_norm",
    decoder="decoder",
    head=("head", "decoder"),
    sign_of_head="decoder.",
    body=("embeddings", "layers", "final_norm"),
)
MODERN_DECODER_NAMES = replace(
    MODERN_NAMES,
    outside_blocks={**MODERN_NAMES.outside_blocks, "head.transform": "lm_head.dense", "head.norm": "lm_head.norm"},
    in_a_block={**MODERN_NAMES.in_a_block, "qkv": [f"{{base}}.layers.{{this}}.attn.{part}_proj" for part in "qkv"]},
    head=("lm_head", "decoder"),
)
