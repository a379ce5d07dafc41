"""A classifier's outputs for a whole split, and its predictions for a user's examples."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from paribus.data.io.plurals import counted
from paribus.data.tasks.example_batches import Encoded, encode, to_batch
from paribus.data.tasks.examples import Examples
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.config.settings import Settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.device.world import World
from paribus.engine.inference.fp32 import BATCH_TOKENS, MOST_TOKENS, by_length
from paribus.engine.model.classifier import Classifier, TaskHead
from paribus.engine.model.inputs import to_device
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.trainable import Trainable
from paribus.engine.train.step import evaluating


class Stopped(Exception):
    """A stop was asked for before all examples were predicted. Every rank raises it."""


def prediction_tokens(settings: Settings, train: Encoded, world: World) -> int:
    """The tokens of a batch to predict, which takes no more memory than a micro-batch of the run's training.

    It never goes by free memory, so that a resumed run splits the examples as an unbroken one does.
    """
    sequences = settings.runtime.micro_batch_size or 1
    # A micro-batch that was lowered to fit may do so only because the task's texts are short.
    is_lowered = sequences * world.size < settings.train.batch_size
    length = train.lengths.mean() if is_lowered else settings.train.seq_len
    # Training holds every block's activations. Predicting holds one block's, and up to as much again in passing.
    return min(int(sequences * length * max(1, settings.model.layers / 2)), MOST_TOKENS[world.device.type])


def outputs_of(
    classifier: Classifier,
    examples: Encoded,
    batch_tokens: int,
    world: World,
    should_stop: Callable[[], bool] | None = None,
) -> Tensor:
    """`Classifier.outputs` for every example or word, on every rank. Each is computed once.

    Between batches it raises `Stopped` if any rank's `should_stop` holds.
    """
    parts, end = list(by_length(examples.lengths, batch_tokens)), 0
    targets = [examples.targets_of(part)[0] for part in parts]
    outputs = torch.zeros((sum(map(len, targets)), classifier.head.outputs), device=world.device)
    with evaluating(classifier):
        for index, part in enumerate(parts):
            start, end = end, end + len(targets[index])
            turn, rank = divmod(index, world.size)
            if should_stop and turn and rank == 0 and any(world.gather(should_stop())):
                raise Stopped
            if rank == world.rank:
                outputs[start:end] = classifier.outputs(to_device(to_batch(examples, part), world.device))
    return world.sum(outputs)[torch.from_numpy(np.concatenate(targets).argsort())] if parts else outputs


def predictions_from(outputs: Tensor, head: TaskHead) -> Tensor:
    """`[examples or words, classes]` probabilities, or `[examples]` scores within the task's range."""
    if head.labels:
        return outputs.exp()
    scores = outputs[:, 0] * head.coding.deviation + head.coding.mean
    return scores.clamp(*head.score_range) if head.score_range else scores


def predict_examples(
    module: Trainable,
    source: Pretrained,
    tokenizer: Tokenizer,
    examples: Sequence[str | Sequence[str]],
    warn: Callable[[str], None] = lambda _: None,
) -> Tensor | list[Tensor]:
    """All of `Model.predict`, with its checks. `module` was built from `source`, whose `task_tokenizer()` is given.

    Texts or pairs of texts give `[examples, labels]` probabilities, or `[examples]` scores. Where the labels are on
    words, each example is a list of words, and gives its own `[words, labels]` probabilities.
    """
    head = require_task(source)
    assert isinstance(module, Classifier)
    if head.combine == "concatenation" and len(module.members) == 1:
        raise UserError(f"{source.name} is half of a model. Load the folder that holds both halves.")
    texts, world = _checked(examples, head), World(module.compute.flat.masters.device)
    encoded = encode(Examples.of(texts, level=head.level), tokenizer, source.seq_len, source.shape.pairs)
    if encoded.cut:
        warn(
            f"warning: cut {counted(encoded.cut, 'example')} to {source.seq_len:,} tokens, the model's training length."
        )
    predictions = predictions_from(outputs_of(module, encoded, BATCH_TOKENS, world), head)
    return list(predictions.split(list(map(len, texts)))) if head.level == "word" else predictions


def require_task(source: Pretrained) -> TaskHead:
    if source.task is None:
        raise UserError(f"{source.name} has no task to predict. Give a model from `paribus finetune`.")
    return source.task


def _checked(examples: Sequence[str | Sequence[str]], head: TaskHead) -> list[tuple[str, ...]]:
    if isinstance(examples, str):
        raise TypeError("Give a list of texts, not one string.")
    examples = list(examples)
    if head.level == "word" and any(isinstance(example, str) for example in examples):
        raise UserError(f"{head.task} has labels on words, so an example is a list of them, such as text.split().")
    texts = [(example,) if isinstance(example, str) else tuple(example) for example in examples]
    if head.level == "sentence" and any(len(example) != head.texts for example in texts):
        raise UserError(f"An example of {head.task} is {'one text' if head.texts == 1 else 'a pair of texts'}.")
    check_texts([text for example in texts for text in example])
    return texts


def check_texts(texts: Sequence[object]) -> None:
    for index, text in enumerate(texts):
        if not isinstance(text, str) or text.encode(errors="replace").decode() != text:
            raise UserError(f"Text {index} is not a string of valid Unicode: {text!r:.60}")
