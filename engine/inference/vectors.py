"""One vector for each text: the last block's states, pooled, and written to a .npy file as they come."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from paribus.data.io.files import atomic_write
from paribus.data.tasks.example_batches import Encoded, encode, to_batch
from paribus.data.tasks.examples import Examples
from paribus.engine.config.switches import Pooling
from paribus.engine.device.hardware import configure
from paribus.engine.device.world import pick_device
from paribus.engine.inference.fp32 import MOST_TOKENS, by_length, fp32_model
from paribus.engine.model.encoder import Encoder
from paribus.engine.model.inputs import Inputs, Rows, to_device
from paribus.engine.runs.sources import open_members
from paribus.engine.train.plan import check_length

_CHUNK = 8192  # texts whose vectors are in memory at once


class Embedded(NamedTuple):
    width: int
    pooling: Pooling
    seq_len: int
    cut: int  # texts that were longer


def write_vectors(
    name: str, texts: Sequence[str], out: Path, pooling: Pooling | None = None, seq_len: int | None = None
) -> Embedded:
    """Two joint encoders give their vectors side by side."""
    members, device = open_members(name), pick_device("auto", fall_back=True)
    shape, tokenizer, seq_len = members[0].shape, members[0].task_tokenizer(), seq_len or members[0].seq_len
    check_length(seq_len, shape, "--seq-len")
    configure(device)
    encoders = [module for module in fp32_model(members, device).modules() if isinstance(module, Encoder)]
    encoders = encoders[: len(members)]  # without ELECTRA's generator
    width, pooling, cut = len(members) * shape.hidden, pooling or shape.pooling, 0
    with atomic_write(out) as file:
        header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": (len(texts), width)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, len(texts), _CHUNK):
            encoded = encode(Examples.of([(text,) for text in texts[start : start + _CHUNK]]), tokenizer, seq_len)
            cut += encoded.cut
            file.write(_vectors(encoders, encoded, width, pooling, device).numpy().data)
    return Embedded(width, pooling, seq_len, cut)


@torch.no_grad()
def _vectors(encoders: list[Encoder], texts: Encoded, width: int, pooling: Pooling, device: torch.device) -> Tensor:
    vectors = torch.empty(len(texts), width)
    for rows in by_length(texts.lengths, MOST_TOKENS[device.type]):
        inputs = to_device(to_batch(texts, rows), device)
        vectors[torch.from_numpy(rows)] = torch.cat([_pooled(each, inputs, pooling) for each in encoders], 1).cpu()
    return vectors


def _pooled(encoder: Encoder, inputs: Inputs, pooling: Pooling) -> Tensor:
    bounds, states = inputs.packing.cu_seqlens, encoder.forward
    if pooling == "mean":
        return torch.segment_reduce(states(inputs), "mean", offsets=bounds)
    return states(inputs, Rows(bounds[1:] - 1 if encoder.objective.pools_last else bounds[:-1], inputs.packing))
