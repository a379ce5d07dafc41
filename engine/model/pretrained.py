from dataclasses import dataclass, replace
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from paribus.data.loader.objectives import ObjectiveName, objective_named
from paribus.data.loader.objectives.masking import BERT_MASKING, Masking
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.core.exceptions import UserError
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.shape import Shape


@dataclass(frozen=True)
class Pretrained:
    """One trained encoder with its heads, wherever it was stored."""

    name: str
    shape: Shape
    objective: ObjectiveName
    seq_len: int  # the length that it was trained at
    dropout: float
    attention_dropout: float
    weights: dict[str, Tensor]  # fp32: `encoder.*`, and whatever heads and `pooler.*` the source has
    tokenizer: Tokenizer | None
    task: TaskHead | None = None  # if it is fine-tuned, and so has `classifier.*`
    masking: Masking = BERT_MASKING  # as it was validated

    def without_weights(self) -> "Pretrained":
        """The same description and weight names, holding no memory."""
        return replace(self, weights={name: weight.to("meta") for name, weight in self.weights.items()})

    def require_head(self) -> None:
        if "head.bias" not in self.weights:
            raise UserError(f"{self.name} has no language-model head. It can encode text, or serve as `init`.")

    def has_heads_for(self, objective: ObjectiveName) -> bool:
        return ("generator_head.bias" if objective_named(objective).detects else "head.bias") in self.weights

    def require_own_heads(self) -> None:
        """Those that it was pre-trained with."""
        if not objective_named(self.objective).detects:
            self.require_head()
        elif not self.has_heads_for(self.objective):
            raise UserError(f"{self.name} has no generator. It can encode text, be fine-tuned, or serve as `init`.")

    def require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise UserError(f"{self.name} has no tokenizer. Put its tokenizer.json or vocab.txt beside the weights.")
        return self.tokenizer

    def task_tokenizer(self) -> Tokenizer:
        """The one that reads texts as the model's last training did."""
        tokenizer = self.require_tokenizer().finding(self.task.coding.markers if self.task else ())
        return tokenizer.for_words if self.task and self.task.level == "word" else tokenizer

    def require_vocabulary(self, tokenizer: Tokenizer, corpus: Path) -> None:
        """Refuse a corpus whose ids mean something else to this model."""
        if self.tokenizer is None:
            agrees = 0 <= self.shape.vocabulary - tokenizer.size < 128  # trainers pad vocabularies for speed
        else:
            agrees = self.tokenizer.vocabulary_fingerprint == tokenizer.vocabulary_fingerprint
        if not agrees:
            raise UserError(
                f"The vocabulary of {self.name} ({self.shape.vocabulary:,} tokens) is not that of the corpus {corpus} "
                f"({tokenizer.size:,} tokens). Prepare the corpus with the model's tokenizer."
            )


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read {path} as safetensors: {error}. Copy or download it again.") from error
