import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from paribus.engine.config import Settings
from paribus.engine.doctor.collectives import CollectivesFailed, all_reduce_speed
from paribus.engine.errors import UserError
from paribus.engine.model.shape import Shape
from paribus.engine.train import hardware, startup
from paribus.engine.train.optim.nvidia import apex_problem, build_guide
from paribus.engine.train.world import pick_device
from paribus.kernels.backend import Backend, Mask
from paribus.kernels.check import OPS, Trial, check_op
from paribus.kernels.dropout import Dropout, site_key
from paribus.kernels.errors import BackendUnavailable
from paribus.kernels.samples import Inputs
from paribus.kernels.sdpa import with_sdpa
from paribus.kernels.select import load_backend, resolve_backend

_BERT_BASE = Shape(vocabulary=30522)
_PARAMETERS = 110e6  # of BERT-Base
# Estimates of its backward on 32 × 512 tokens, by major compute capability.
_BACKWARD_MS = {7: ("a V100", 110), 8: ("an A100", 40), 9: ("an H100", 16)}
_WORTH_SAVING = 0.05  # of a step
_V100_STACK = "Run `make install STACK=v100`, under Python 3.10 to 3.12."


@dataclass(frozen=True)
class Finding:
    topic: str
    found: str
    fix: str | None = None
    ok: bool = True  # with a fix, training works and could be faster


def diagnose() -> Iterator[Finding]:
    # The ranks go first. A card in exclusive-process mode takes one CUDA context, and this process would keep its own
    # to the end. Of torch.cuda's functions, only `is_available` and `device_count` are sure to make none.
    collectives, speed = _collectives("cuda" if torch.cuda.is_available() else "cpu")
    device = pick_device("auto")
    yield _card(device)
    yield _stack(device)
    precision = hardware.best_precision(device)
    yield Finding("precision", precision + (" with dynamic loss scaling" if precision == "fp16" else ""))
    if _torch_problem(device):
        return  # nothing can run on the card
    try:
        yield from _kernels(startup.trial_for(_BERT_BASE, Settings(), device))
    except BackendUnavailable as error:
        yield Finding("kernels", "the fused backend cannot run", str(error), ok=False)
    yield _apex(device)
    yield collectives
    if speed:
        yield _bandwidth(device, speed)


def _card(device: torch.device) -> Finding:
    name, memory = hardware.device_name(device), f"{hardware.total_memory(device) / 2**30:.0f} GiB"
    if device.type == "cuda":
        major, minor = hardware.capability(device)
        return Finding("card", f"{torch.cuda.device_count()} × {name}, sm_{major}{minor}, {memory}")
    found = f"training runs on {name}, {torch.get_num_threads()} threads, {memory}"
    if fix := hardware.unusable_card():
        return Finding("card", f"torch cannot use the GPU that nvidia-smi lists; {found}", fix, ok=False)
    return Finding("card", f"none; {found}")


def _torch_problem(device: torch.device) -> str | None:
    try:
        hardware.compute_dtype("auto", device)
    except UserError as error:
        return str(error)
    return None


def _stack(device: torch.device) -> Finding:
    found = ", ".join(f"{name} {version}" for name, version in hardware.library_versions().items())
    if problem := _torch_problem(device):
        return Finding("stack", found, problem, ok=False)
    if "triton" in found and startup.missing_tensor_cores(device, hardware.compute_dtype("auto", device)):
        return Finding("stack", f"{found}: this Triton has no tensor-core code for the card", _V100_STACK, ok=False)
    return Finding("stack", found)


def _kernels(trial: Trial) -> Iterator[Finding]:
    ops = load_backend("auto", trial.device, trial.dtype)
    backend, found = resolve_backend("auto", trial.device, trial.dtype), startup.examine_kernels(ops, trial, "auto")
    faults = dict(found.faults)
    for mask in () if found.slow_attention else (Mask.CAUSAL, Mask.REVERSE):
        if fault := check_op("attention", ops, replace(trial, mask=mask)):
            faults.setdefault("attention", fault)
    for op, fault in faults.items():
        setting = "train.attention=sdpa" if op == "attention" else "runtime.backend=reference"
        fix = f"Install the pinned stack with `make install` (Triton also needs a C compiler), or set {setting}."
        yield Finding("kernels", f"{backend} {op} {fault}", fix, ok=False)
    sound = [op for op in OPS if op not in faults and not (op == "attention" and found.slow_attention)]
    if sound:
        yield Finding("kernels", f"{backend} matches the reference in {', '.join(sound)}")
    yield _attention(ops, trial) if "attention" in sound else Finding("attention", "runs will use torch's SDPA")


def _attention(ops: Backend, trial: Trial) -> Finding:
    # Half full, as real batches are: SDPA pays for padding, and the fused kernel does not.
    lengths = range(512, 0, -16 if trial.device.type == "cuda" else -384)
    make, dropout = Inputs(trial.dtype, trial.device), Dropout(trial.attention_dropout, site_key(0))
    packing = make.packing(lengths)
    qkv, grad = make.activation(sum(lengths), 3 * trial.hidden), make.activation(sum(lengths), trial.hidden)

    def milliseconds(ops: Backend, mask: Mask) -> float:
        def work() -> None:
            ops.attention_backward(grad, ops.attention(qkv, trial.heads, mask, packing, dropout)[1])

        return 1000 * statistics.median([hardware.seconds(work, trial.device) for _ in range(6)][1:])

    fused, sdpa = (list(map(partial(milliseconds, each), Mask)) for each in (ops, with_sdpa(ops)))
    times = "; ".join(
        f"{mask.name.lower()} {a:.1f} and {b:.1f} ms" for mask, a, b in zip(Mask, fused, sdpa, strict=True)
    )
    faster = "fused" if sum(fused) <= sum(sdpa) else "sdpa"
    fix = None if faster == "fused" else "For speed, set train.attention=sdpa in every run that you will compare."
    return Finding(
        "attention", f"{faster} is faster. Fused and SDPA on {len(lengths)} sequences of up to 512: {times}", fix
    )


def _apex(device: torch.device) -> Finding:
    if device.type != "cuda":
        return Finding("apex", "not used on a CPU")
    if problem := apex_problem():
        fix = f"It is optional, and is not the `apex` on PyPI. {build_guide()}"
        return Finding("apex", f"{problem}; torch's optimizers will run", fix)
    return Finding("apex", "FusedAdam and FusedLAMB are built")


def _collectives(device_type: str) -> tuple[Finding, float | None]:
    """Also the speed of an all-reduce, if there was one to measure."""
    library, ranks = "NCCL" if device_type == "cuda" else "gloo", _ranks(device_type)
    try:
        speed = all_reduce_speed(device_type, ranks)
    except CollectivesFailed as problem:
        fix = (
            "Run again with NCCL_DEBUG=INFO. If it hangs, set NCCL_P2P_DISABLE=1; in a container, enlarge /dev/shm."
            if device_type == "cuda"
            else "Set GLOO_SOCKET_IFNAME to a network interface, such as lo."
        )
        return Finding("collectives", f"{library} on {ranks} ranks: {problem}", fix, ok=False), None
    return Finding("collectives", f"{library} sums correctly over {ranks} local ranks"), speed


def _ranks(device_type: str) -> int:
    return torch.cuda.device_count() if device_type == "cuda" else 2


def _bandwidth(device: torch.device, speed: float) -> Finding:
    ranks, sum_ms = _ranks(device.type), 1000 * 4 * _PARAMETERS / speed
    bus = speed * 2 * (ranks - 1) / ranks  # what each rank of a ring sends, as nccl-tests reports it
    found = (
        f"{bus / 1e9:.1f} GB/s of bus bandwidth, measured within this node only. "
        f"Summing BERT-Base's fp32 gradients takes {sum_ms:,.0f} ms"
    )
    if device.type != "cuda":
        return Finding("bandwidth", found)
    card, backward_ms = _BACKWARD_MS[min(max(hardware.capability(device)[0], 7), 9)]

    def step_ms(sum_ms: float) -> float:
        """Forward, then backward beside the blocks' sums, then the word table's, whose gradient comes last."""
        words_ms = sum_ms * _BERT_BASE.vocabulary * _BERT_BASE.hidden / _PARAMETERS
        return backward_ms / 2 + max(backward_ms, sum_ms - words_ms) + words_ms

    saved = 1 - step_ms(sum_ms / 2) / step_ms(sum_ms)
    found += f"; 16 bits would save an estimated {saved:.0%} of a step of 32 × 512 tokens a card, at {card}'s speed"
    fix = "For speed, set runtime.allreduce_16bit=true in every run that you will compare."
    return Finding("bandwidth", found, fix if saved >= _WORTH_SAVING else None)
