"""A benchmark's results, as a table and as JSON with the hardware and versions."""

import json
import time
from collections.abc import Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from paribus.bench.harness.workload import Workload
from paribus.data.io.plurals import counted
from paribus.engine.core.display import Table
from paribus.engine.core.messages import say
from paribus.engine.device.hardware import device_name, library_versions


def new_stem(folder: Path, benchmark: str) -> Path:
    """Call it before the work, so that a bad folder is found early."""
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{benchmark}-{time.strftime('%Y%m%d-%H%M%S')}"


def new_table(names: Sequence[str], figures: Sequence[str]) -> Table:
    return Table([*names, *figures], left=range(len(names)))


def publish(stem: Path, work: Workload | str, table: Table, content: dict[str, Any], as_json: bool) -> None:
    """Work that has no model is given in words, and is the CPU's."""
    device = device_name(torch.device("cpu") if isinstance(work, str) else work.device)
    threads = torch.get_num_threads()
    peer = {"transformers": metadata.version("transformers")} if find_spec("transformers") else {}
    document: dict[str, Any] = {
        "format": "paribus-bench",
        "version": 1,
        "hardware": {"device": device, "threads": threads},
        "versions": library_versions() | peer,
    }
    if isinstance(work, Workload):
        document["settings"] = work.settings.model_dump(mode="json")
        document |= {"data": work.data and str(work.data), "task": work.task and work.task.name}
    document |= content
    stem.with_suffix(".json").write_text(json.dumps(document, indent=2) + "\n")
    if as_json:
        print(json.dumps(document))
    else:
        print(f"{work}, on {device} with {counted(threads, 'thread')}\n\n{table}\n")
    say(f"Wrote {stem.with_suffix('.json')}")
