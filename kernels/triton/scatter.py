"""Add rows into tables by id, without atomics.

A stable sort brings the rows of each id together in a run, and one program adds up each run. [MASK] or segment 0 owns
thousands of rows, so a first kernel sums, in parallel, every aligned chunk that lies wholly within a run. A run is then
some loose rows, some chunks and some more loose rows.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from paribus.kernels.triton.launcher import Launcher
from paribus.kernels.triton.tiles import ceil_div, locate, whole_rows

_CHUNK = 64


@triton.jit
def gather(
    table: tl.tensor, ids: tl.tensor, entries: tl.tensor, columns: tl.tensor, end: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """`table[ids[entries]]`, with zeros for entries from `end` on."""
    rows = tl.load(ids + entries, entries < end, other=0).to(tl.int64)
    inside = (entries < end)[:, None] & (columns < WIDTH)[None, :]
    return tl.load(table + rows[:, None] * WIDTH + columns[None, :], inside, other=0.0)


@triton.jit
def _add_rows(
    total: tl.tensor, x: tl.tensor, order: tl.tensor, start: tl.tensor, end: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Add the rows `x[order[start:end]]` to those of the tile `total`."""
    for first in range(start, end, total.shape[0]):
        total += gather(x, order, first + tl.arange(0, total.shape[0]), tl.arange(0, total.shape[1]), end, WIDTH)
    return total


@Launcher
@triton.jit(do_not_specialize=["order", "run_ends"])
def scatter_chunks_kernel(
    x: tl.tensor,
    order: tl.tensor,
    run_ends: tl.tensor,
    chunk_sums: tl.tensor,
    CHUNK: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes the row of `chunk_sums` of each chunk that holds one id only."""
    chunk, columns = tl.program_id(0), tl.arange(0, COLUMNS)
    start = chunk * CHUNK
    if tl.load(run_ends + start) >= start + CHUNK:
        total = _add_rows(tl.full([ROWS, COLUMNS], 0.0, tl.float32), x, order, start, start + CHUNK, WIDTH)
        tl.store(chunk_sums + chunk.to(tl.int64) * WIDTH + columns, tl.sum(total, 0), columns < WIDTH)


@Launcher
@triton.jit(do_not_specialize=["order", "run_ends", "sorted_ids"])
def scatter_runs_kernel(
    x: tl.tensor,
    order: tl.tensor,
    run_ends: tl.tensor,
    chunk_sums: tl.tensor,
    sorted_ids: tl.tensor,
    table: tl.tensor,
    CHUNK: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Accumulates into `table`. There is a program for each sorted row, and those that start a run do the work."""
    start = tl.program_id(0)
    owner = tl.load(sorted_ids + start)
    if tl.load(sorted_ids + start - 1, start > 0, other=-1) != owner:
        columns, end = tl.arange(0, COLUMNS), tl.load(run_ends + start)
        first_chunk, end_chunk = (start + CHUNK - 1) // CHUNK, end // CHUNK
        loose_end = tl.minimum(first_chunk * CHUNK, end)
        total = _add_rows(tl.full([ROWS, COLUMNS], 0.0, tl.float32), x, order, start, loose_end, WIDTH)
        for first in range(first_chunk, end_chunk, ROWS):
            offsets, inside = locate(first + tl.arange(0, ROWS), columns, end_chunk, WIDTH)
            total += tl.load(chunk_sums + offsets, inside, other=0.0)
        total = _add_rows(total, x, order, tl.maximum(end_chunk * CHUNK, loose_end), end, WIDTH)

        row = table + owner.to(tl.int64) * WIDTH + columns
        tl.store(row, tl.load(row, columns < WIDTH) + tl.sum(total, 0), columns < WIDTH)


def scatter_add(tables: Sequence[Tensor], ids: Tensor, x: Tensor) -> None:
    """`tables[t][ids[t, i]] += x[i]` for each table and row, in fp32. The tables share one sort."""
    height, width = x.shape
    sorted_ids, orders = ids.sort(stable=True)
    run_ends = torch.searchsorted(sorted_ids, sorted_ids, right=True, out_int32=True)
    chunk_sums = x.new_empty((ceil_div(height, _CHUNK), width))
    options = {"CHUNK": _CHUNK, **whole_rows(x).options}
    for table, table_ids, order, ends in zip(tables, sorted_ids, orders, run_ends, strict=True):
        scatter_chunks_kernel[chunk_sums.shape[0],](x, order, ends, chunk_sums, **options)
        scatter_runs_kernel[height,](x, order, ends, chunk_sums, table_ids, table, **options)
