"""Open a MODEL: a run, a checkpoint, a Hugging Face folder, or a name on the Hub."""

from pathlib import Path

from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say
from paribus.engine.model.huggingface.read import read_huggingface_members
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.runs.checkpoint import MANIFEST, Checkpoint
from paribus.engine.runs.record import History
from paribus.engine.runs.run import Run


def open_model(name: str) -> Pretrained:
    return open_with_history(name)[0]


def open_with_history(name: str) -> tuple[Pretrained, History | None]:
    checkpoint = find_checkpoint(name)
    first, *others = checkpoint.members(name) if checkpoint else read_huggingface_members(name)
    if others:
        raise UserError(f"{name} is two models that were fine-tuned together. Export it, and give one of its folders.")
    return first, checkpoint.history if checkpoint else None


def open_members(name: str) -> list[Pretrained]:
    """One model, or the two that were fine-tuned together."""
    return checkpoint.members(name) if (checkpoint := find_checkpoint(name)) else read_huggingface_members(name)


def find_checkpoint(name: str) -> Checkpoint | None:
    """None if the name is neither a run nor a checkpoint."""
    path = Path(name).expanduser()
    if (path / MANIFEST).is_file():
        return Checkpoint.open(path, weights_only=True)
    if not Run(path).exists():
        return None

    checkpoint = Run(path).checkpoints.newest(say, weights_only=True)
    if checkpoint is None:
        Run(path).check_never_saved()
        raise UserError(f"The run {name} has no checkpoint yet. Train it further first.")
    done, steps = checkpoint.manifest.position.step, checkpoint.manifest.run.settings.train.steps
    if done < steps:
        say(f"The run {name} is unfinished. Using its weights from step {done:,} of {steps:,}.")
    return checkpoint
