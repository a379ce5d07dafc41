"""Check the kernels on the GPU before a run trusts them, and choose how the run computes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch

from paribus.data.loader.objectives import objective_named
from paribus.engine.config.settings import Attention, Settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.core.messages import say_aloud
from paribus.engine.device.hardware import capability, compute_dtype
from paribus.engine.device.world import World
from paribus.engine.model.encoder import mask_of
from paribus.engine.model.shape import Shape
from paribus.kernels.check.oracle import CheckCase, check_op, ops_of
from paribus.kernels.contract.backend import Backend
from paribus.kernels.dispatch.sdpa import with_sdpa


@dataclass(frozen=True)
class Findings:
    """What one rank found."""

    slow_attention: str | None = None  # why the fused attention would have no tensor cores
    faults: dict[str, str] = field(default_factory=dict)  # by op


def trial_for(shape: Shape, settings: Settings, device: torch.device) -> CheckCase:
    """The run's own widths, masks, rates and ops, so that the check compiles the kernels that the run will launch."""
    widths = shape.hidden, shape.heads, shape.intermediate, shape.vocabulary
    rates = settings.model.dropout, settings.model.attention_dropout
    dtype = compute_dtype(settings.train.precision, device)
    is_lamb = settings.optim.name == "lamb"
    has_prefixes = objective_named(settings.objective).has_prefixes or bool(settings.earlier_phases)
    uses = {
        "rotary": shape.position == "rotary",
        "bias_geglu": shape.mlp == "geglu",
        "stream_norm": shape.norm == "pre",
    }
    return CheckCase(
        device,
        dtype,
        *widths,
        mask_of(settings.objective),
        *rates,
        is_lamb,
        has_prefixes,
        window=next(filter(None, map(shape.window_of, range(shape.layers))), None),
        tables=(shape.position == "learned", shape.segments > 0),
        further_ops=tuple(op for op, is_used in uses.items() if is_used),
    )


def missing_tensor_cores(device: torch.device, dtype: torch.dtype) -> str | None:
    if device.type != "cuda" or dtype == torch.float32:
        return None
    from paribus.kernels.triton import has_tensor_cores

    major, minor = capability(device)
    if has_tensor_cores((major, minor)):
        return None
    return f"this Triton has no tensor-core code for sm_{major}{minor} (on a V100 or T4: `make install STACK=v100`)"


def examine(ops: Backend, shape: Shape, settings: Settings, device: torch.device) -> Findings:
    """CPU kernels and the reference need no check: the tests run that very code."""
    if device.type != "cuda" or settings.runtime.backend == "reference":
        return Findings()
    shapes = [shape, shape.of_generator()] if objective_named(settings.objective).detects else [shape]
    found = [examine_launches(ops, trial_for(each, settings, device), settings.train.attention) for each in shapes]
    return replace(found[0], faults=found[-1].faults | found[0].faults)


def examine_launches(ops: Backend, trial: CheckCase, wanted: str) -> Findings:
    """A fault may lie in our short way of launching kernels, so it is looked at again under Triton's own."""
    from paribus.kernels.triton.launcher import Launcher

    found = examine_kernels(ops, trial, wanted)
    if found.faults and Launcher.is_direct:
        Launcher.is_direct = False
        if len((again := examine_kernels(ops, trial, wanted)).faults) < len(found.faults):
            op, fault = next(iter(found.faults.items()))
            say_aloud(f"Kernels go through Triton's own launcher, which is slower, because with ours {op} {fault}.")
            return again
        Launcher.is_direct = True
    return found


def examine_kernels(ops: Backend, trial: CheckCase, wanted: str) -> Findings:
    slow = missing_tensor_cores(trial.device, trial.dtype) if wanted != "sdpa" else None
    # Some of those Tritons abort the process on a GEMM, so attention that will not run is not compiled.
    unused = wanted == "sdpa" or (wanted == "auto" and slow is not None)
    faults = {op: check_op(op, ops, trial) for op in ops_of(trial) if not (unused and op == "attention")}
    if unused or faults["attention"]:  # its dropout is torch's own, so it can only be compared without
        faults["SDPA"] = check_op("attention", with_sdpa(ops), replace(trial, attention_dropout=0.0))
    return Findings(slow, {op: fault for op, fault in faults.items() if fault})


def choose_attention(findings: Findings, wanted: str, world: World, say: Callable[[str], None]) -> Attention:
    """One choice for all ranks: if any of them cannot use the fused attention, none does."""
    everyone = world.gather(findings)
    for rank, found in enumerate(everyone):
        for op, fault in found.faults.items():
            if op != "attention" or wanted == "fused":
                fix = "Start a run with train.attention=sdpa" if op == "attention" else "Set runtime.backend=reference"
                raise UserError(f"On rank {rank}, the {op} kernel {fault}. {fix}, or see `paribus doctor`.")
    if wanted == "sdpa":
        return "sdpa"
    for rank, found in enumerate(everyone):
        wrong = found.faults.get("attention")
        if reason := found.slow_attention or (wrong and f"the attention kernel {wrong}"):
            if wanted == "auto":
                say(f"Attention runs on torch's SDPA, because on rank {rank} {reason}.")
                return "sdpa"
            say(f"Attention will be slow: on rank {rank} {reason}.")
            break
    return "fused"


def time_choices(
    ops: Backend, findings: Findings, shape: Shape, settings: Settings, device: torch.device
) -> dict[str, object]:
    """Tiles and BLAS, each None where the run has no use for it. This compiles, so call it before `join`."""
    runtime, seq_len, tiles, blas = settings.runtime, settings.train.seq_len, None, None
    if device.type == "cuda" and runtime.backend != "reference":
        from paribus.engine.device.choices import choose_blas, choose_tiles

        trial = trial_for(shape, settings, device)
        if settings.train.attention != "sdpa" and not findings.slow_attention and not findings.faults:
            tiles = choose_tiles(ops, trial, seq_len, runtime.tiles)
        if trial.dtype != torch.float32:
            blas = choose_blas(ops, trial, seq_len, runtime.blas)
    return {"runtime.tiles": tiles, "runtime.blas": blas}


def why_no_graphs(settings: Settings, world: World) -> str | None:
    if world.device.type != "cuda":
        return "they need a GPU"
    if world.size > 1:
        return "ranks exchange their gradients in the middle of backward"
    if settings.runtime.backend != "triton" or settings.train.attention != "fused":
        return "they need the triton backend and its fused attention"
    return None


def as_chosen(ops: Backend, settings: Settings) -> Backend:
    runtime = settings.runtime
    if runtime.blas:
        from paribus.kernels.triton.cublas import use_blas

        ops = use_blas(ops, runtime.blas)
    if settings.train.attention == "sdpa":
        return with_sdpa(ops)
    if not runtime.tiles:
        return ops
    from paribus.kernels.triton.tuning import with_tiles

    return with_tiles(ops, runtime.tiles)
