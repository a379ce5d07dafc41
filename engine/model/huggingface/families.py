"""The families of models that Transformers has classes for, and the choice of one for a model of ours."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from paribus.data.loader.objectives import ObjectiveName, objective_named
from paribus.data.loader.objectives.notation import plain
from paribus.engine.core.exceptions import UserError
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.huggingface.config_json import (
    BertJson,
    ConfigFacts,
    FamilyConfig,
    ModernDecoderJson,
    ModernJson,
    RobertaJson,
)
from paribus.engine.model.huggingface.names import (
    BERT_NAMES,
    ELECTRA_NAMES,
    MODERN_DECODER_NAMES,
    MODERN_NAMES,
    ROBERTA_NAMES,
    SEGMENT,
    WeightNames,
)
from paribus.engine.model.huggingface.provenance import unstated
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.shape import Shape

Use = Literal["masked", "causal", "detector"]


@dataclass(frozen=True)
class Family:
    title: str
    model_type: str
    config: type[FamilyConfig]
    names: WeightNames
    classes: Mapping[Use, str]
    classifier: str
    tagger: str | None  # its class for labels on words
    block: Mapping[str, tuple[object, ...]]  # the values that it takes of each setting. It takes any of the others
    tuning: Mapping[str, tuple[object, ...]]  # the same for a fine-tuned model
    special_tokens: tuple[str, ...] = ("bos", "eos")  # beside `pad`, those whose ids its config has
    repeated_fields: Mapping[str, str] = field(default_factory=dict)  # further keys for fields of a `Shape`
    needs_unigram: bool = False
    only_ours: bool = False  # whether we read only our own exports
    pools_last: bool = False  # whether its classifier does
    classifier_bias: str | None = None  # the key that its last layer's bias needs, which gives the pooler one too
    had_one_theta: bool = False  # whether Transformers 4 ignores `local_theta`

    @property
    def has_segments(self) -> bool:
        return SEGMENT in self.names.outside_blocks

    def for_task(self, task: TaskHead | None) -> "Family":
        """For labels on words, nothing is pooled. With no class for them, its classifier has the same layers."""
        if not task or task.level != "word":
            return self
        names = replace(self.names, outside_blocks={**self.names.outside_blocks, "classifier": "classifier"})
        return replace(
            self, names=names, classifier=self.tagger or self.classifier, tuning={"pooler": self.tuning["pooler"]}
        )

    def architecture(self, objective: ObjectiveName, task: TaskHead | None) -> str:
        return self.classifier if task else self.classes[_use(objective, task)]

    def fields(self, facts: ConfigFacts, task: TaskHead | None, cls: int, sep: int) -> dict[str, Any]:
        """Those of its config.json that build the model."""
        ids = {"bos": cls, "eos": sep, "cls": cls, "sep": sep}
        fields = self.config.stating(facts) | {f"{token}_token_id": ids[token] for token in self.special_tokens}
        return fields | ({self.classifier_bias: True} if task and self.classifier_bias else {})

    def stated(self, shape: Shape) -> Shape:
        """As it comes back from a config.json with no `paribus` entry."""
        fields = self.config.stating(ConfigFacts(shape)) | {"rope_parameters": None}  # the older keys say the same
        return self.config.model_construct(**fields).facts().shape  # unchecked: we write sizes that we do not read

    def obstacles(self, shape: Shape, objective: ObjectiveName, task: TaskHead | None) -> list[str]:
        """The settings that keep a model out of this family."""
        found = [
            f"model.{key}={_spelled(getattr(shape, key))} (it has {_spelled(values[0])})"
            for key, values in {**self.block, **(self.tuning if task else {})}.items()
            if getattr(shape, key) not in values
        ]
        if self.has_segments and not shape.segments:
            found.append("model.segments=0 (it has 1 or more)")
        if not self.has_segments and shape.segments > 1 and task and task.texts == 2:
            found.append(f"model.segments={shape.segments} (it has no segment for the second text of a pair)")
        if _use(objective, task) not in self.classes:
            found.append(f"objective={plain(objective)}")
        return found


BERT = Family(
    title="BERT",
    model_type="bert",
    config=BertJson,
    names=BERT_NAMES,
    classes={"masked": "BertForMaskedLM", "causal": "BertLMHeadModel"},
    classifier="BertForSequenceClassification",
    tagger="BertForTokenClassification",
    block={"norm": ("post",), "position": ("learned",), "mlp": ("gelu",), "bias": (True,), "window": (None,)},
    tuning={"pooling": ("token",), "pooler": ("tanh", "dropout_tanh")},  # those two differ only in training
)
ELECTRA = replace(
    BERT,
    title="ELECTRA",
    model_type="electra",
    names=ELECTRA_NAMES,
    classes={"detector": "ElectraForPreTraining"},
    repeated_fields={"embedding_size": "hidden"},
    only_ours=True,
)
# It has a causal class, but `generate` gives that BERT's positions. BERT's class computes the same, and generates.
ROBERTA = replace(
    BERT,
    title="RoBERTa",
    model_type="roberta",
    config=RobertaJson,
    names=ROBERTA_NAMES,
    classes={"masked": "RobertaForMaskedLM"},
    classifier="RobertaForSequenceClassification",
    tagger="RobertaForTokenClassification",
)
XLM_R = replace(
    ROBERTA,
    title="XLM-R",
    model_type="xlm-roberta",
    classes={"masked": "XLMRobertaForMaskedLM"},
    classifier="XLMRobertaForSequenceClassification",
    tagger="XLMRobertaForTokenClassification",
    needs_unigram=True,
)
MODERNBERT = Family(
    title="ModernBERT",
    model_type="modernbert",
    config=ModernJson,
    names=MODERN_NAMES,
    classes={"masked": "ModernBertForMaskedLM"},
    classifier="ModernBertForSequenceClassification",
    tagger="ModernBertForTokenClassification",
    block={"norm": ("pre",), "position": ("rotary",), "mlp": ("geglu",)},
    tuning={"pooler": ("gelu_norm",)},
    special_tokens=("bos", "eos", "cls", "sep"),
)
MODERNBERT_DECODER = replace(
    MODERNBERT,
    title="ModernBERT decoder",
    model_type="modernbert-decoder",
    config=ModernDecoderJson,
    names=MODERN_DECODER_NAMES,
    classes={"causal": "ModernBertDecoderForCausalLM"},
    classifier="ModernBertDecoderForSequenceClassification",
    tagger=None,
    tuning={"pooling": ("token",), "pooler": ("gelu_norm",)},
    pools_last=True,
    classifier_bias="classifier_bias",
    had_one_theta=True,
)
# Of two that fit a model equally well, the earlier is taken.
FAMILIES = {each.model_type: each for each in (BERT, ELECTRA, XLM_R, ROBERTA, MODERNBERT, MODERNBERT_DECODER)}


def family_of(model: Pretrained) -> Family:
    tokenizer = model.require_tokenizer()
    return family_for(model.name, model.shape, model.objective, model.task, tokenizer.pad, tokenizer.is_unigram)


def family_for(
    name: str, shape: Shape, objective: ObjectiveName, task: TaskHead | None, pad: int = 0, is_unigram: bool = False
) -> Family:
    """Of those that compute the model, the one that states most of its shape."""
    suited = [  # an id of `pad` late in the vocabulary would make RoBERTa's table of positions mostly unused rows
        each.for_task(task)
        for each in FAMILIES.values()
        if (is_unigram or not each.needs_unigram) and each.config.skipped_positions(pad) <= shape.positions
    ]
    if fitting := [each for each in suited if not each.obstacles(shape, objective, task)]:
        return min(fitting, key=lambda each: len(unstated(shape, each.stated(shape))))
    use = _use(objective, task)
    nearest = min(suited, key=lambda each: (len(each.obstacles(shape, objective, task)), use not in each.classes))
    raise UserError(
        f"Transformers has no class for {name}. The nearest family is {nearest.title}, which does not take "
        f"{', '.join(nearest.obstacles(shape, objective, task))}."
    )


def _use(objective: ObjectiveName, task: TaskHead | None) -> Use:
    if objective_named(objective).is_directional:
        return "causal"
    return "detector" if objective_named(objective).detects and not task else "masked"


def _spelled(value: object) -> str:
    return str(value).lower()
