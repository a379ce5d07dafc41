"""What a fine-tuning run leaves beside its checkpoints."""

import json
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from paribus.data.io.files import write_text
from paribus.data.tasks.catalog import Task
from paribus.data.tasks.examples import Examples
from paribus.engine.inference.prediction_files import conll_text, decimal

DEV, RESULT = "dev.tsv", "result.json"


def leaderboard_tsv(task: Task, predictions: NDArray[np.float32]) -> str:
    spelled = [task.labels[row] for row in predictions.argmax(1)] if task.labels else map(decimal, predictions)
    return "index\tprediction\n" + "".join(f"{index}\t{text}\n" for index, text in enumerate(spelled))


def write_results(folder: Path, task: Task, dev: Examples, predictions: NDArray[np.float32], score: float) -> None:
    result = {
        "format": "paribus-result",
        "version": 1,
        "task": task.name,
        "metric": task.metric,
        "score": score if math.isfinite(score) else None,
        "examples": len(dev),
    }
    if task.level == "word":
        result["words"] = len(predictions)
        columns = ([task.labels[index] for index in each] for each in (np.asarray(dev.labels), predictions.argmax(1)))
        write_text(folder / DEV, conll_text(dev.texts, *columns))
    else:
        write_text(folder / DEV, leaderboard_tsv(task, predictions))
    write_text(folder / RESULT, json.dumps(result, indent=2) + "\n")
