"""A benchmark's results, as a table and as JSON with the hardware and versions."""

import json
import time
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.table import Table

from paribus.bench.workload import Workload
from paribus.engine.messages import say
from paribus.engine.train.hardware import device_name, library_versions


def new_stem(folder: Path, benchmark: str) -> Path:
    """Call it before the work, so that a bad folder is found early."""
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{benchmark}-{time.strftime('%Y%m%d-%H%M%S')}"


def publish(stem: Path, workload: Workload, table: Table, content: dict[str, Any], as_json: bool) -> None:
    device, threads = device_name(workload.device), torch.get_num_threads()
    peer = {"transformers": metadata.version("transformers")} if find_spec("transformers") else {}
    document = {
        "format": "paribus-bench",
        "version": 1,
        "hardware": {"device": device, "threads": threads},
        "versions": library_versions() | peer,
        "settings": workload.settings.model_dump(mode="json"),
        "data": workload.data and str(workload.data),
        **content,
    }
    stem.with_suffix(".json").write_text(json.dumps(document, indent=2) + "\n")
    if as_json:
        print(json.dumps(document))
    else:
        print(f"{workload.describe()}, on {device} with {threads} threads")
        Console(width=120).print(table)
    say(f"Wrote {stem.with_suffix('.json')}")
