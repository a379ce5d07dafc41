import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from paribus.data.io.plurals import counted
from paribus.engine.config.settings import Settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.device import hardware, startup
from paribus.engine.device.world import pick_device, unusable_gpu
from paribus.engine.doctor.collectives import CollectivesFailed, all_reduce_speed
from paribus.engine.model.shape import Shape
from paribus.engine.train.optim.nvidia import ApexUpdate, apex_problem, build_guide, with_apex
from paribus.kernels.check.oracle import FURTHER_OPS, OPS, CheckCase, check_op
from paribus.kernels.check.samples import Samples
from paribus.kernels.contract.backend import CHUNK, Backend, Rule
from paribus.kernels.contract.dropout import Dropout, site_key
from paribus.kernels.contract.mask import CAUSAL, NAMED_MASKS, REVERSE, Mask
from paribus.kernels.contract.unavailable import BackendUnavailable
from paribus.kernels.dispatch.sdpa import with_sdpa
from paribus.kernels.dispatch.select import load_backend, resolve_backend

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
    # The ranks go first. A GPU in exclusive-process mode takes one CUDA context, and this process would keep its own
    # to the end. Of torch.cuda's functions, only `is_available` and `device_count` are sure to make none.
    collectives, speed = _collectives("cuda" if torch.cuda.is_available() else "cpu")
    device = pick_device("cpu" if unusable_gpu() else "auto")
    hardware.configure(device)
    yield _gpu(device)
    yield _stack(device)
    precision = hardware.best_precision(device)
    yield Finding("precision", precision + (" with dynamic loss scaling" if precision == "fp16" else ""))
    if _torch_problem(device):
        return  # nothing can run on the GPU
    trial = startup.trial_for(_BERT_BASE, Settings(), device)
    try:
        yield from _kernels(trial)
        yield _apex(trial) if device.type == "cuda" else Finding("apex", "not used on a CPU")
    except BackendUnavailable as error:
        yield Finding("kernels", "the fused backend cannot run", str(error), ok=False)
    yield collectives
    if speed:
        yield _bandwidth(device, speed)


def _gpu(device: torch.device) -> Finding:
    name, memory = hardware.device_name(device), f"{hardware.total_memory(device) / 2**30:.0f} GiB"
    if device.type == "cuda":
        major, minor = hardware.capability(device)
        return Finding("card", f"{torch.cuda.device_count()} × {name}, sm_{major}{minor}, {memory}")
    if fix := unusable_gpu():
        return Finding("card", "torch cannot use this machine's GPU, so the checks below are of its CPU", fix, ok=False)
    return Finding("card", f"none; training runs on {name}, {counted(torch.get_num_threads(), 'thread')}, {memory}")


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
        return Finding("stack", f"{found}: this Triton has no tensor-core code for the GPU", _V100_STACK, ok=False)
    return Finding("stack", found)


def _kernels(trial: CheckCase) -> Iterator[Finding]:
    ops = load_backend("auto", trial.device, trial.dtype)
    examine = startup.examine_launches if trial.device.type == "cuda" else startup.examine_kernels
    backend, found = resolve_backend("auto", trial.device, trial.dtype), examine(ops, trial, "auto")
    modern = replace(trial, intermediate=3 * trial.hidden // 2)  # ModernBERT's width
    faults = found.faults | {op: fault for op in FURTHER_OPS if (fault := check_op(op, ops, modern))}
    for mask in () if found.slow_attention else (CAUSAL, REVERSE):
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
    if trial.device.type == "cuda" and trial.dtype != torch.float32:
        yield _blas(ops, trial)


def _blas(ops: Backend, trial: CheckCase) -> Finding:
    from paribus.engine.device.choices import choose_blas

    if (blas := choose_blas(ops, trial, Settings().train.seq_len, None)) == "torch":
        fix = "Training works. Install the pinned stack with `make install` to get the direct way."
        return Finding("blas", "weight gradients go through torch, which rounds them to 16 bits and copies them", fix)
    return Finding("blas", f"GEMMs will use {blas}, which writes weight gradients in fp32")


def _attention(ops: Backend, trial: CheckCase) -> Finding:
    tiles = ""
    if trial.device.type == "cuda":
        from paribus.engine.device.choices import choose_tiles
        from paribus.kernels.triton.tuning import with_tiles

        choice = choose_tiles(ops, trial, Settings().train.seq_len, None)
        ops, tiles = with_tiles(ops, choice), f". Tiles: {', '.join(choice)}"
    # Half full, as real batches are: SDPA pays for padding, and the fused kernel does not.
    lengths = range(512, 0, -16 if trial.device.type == "cuda" else -384)
    make, dropout = Samples(trial.dtype, trial.device), Dropout(trial.attention_dropout, site_key(0))
    packing = make.packing(lengths)
    qkv, grad = make.activation(sum(lengths), 3 * trial.hidden), make.activation(sum(lengths), trial.hidden)

    def milliseconds(ops: Backend, mask: Mask) -> float:
        def work() -> None:
            ops.attention_backward(grad, ops.attention(qkv, trial.heads, mask, packing, dropout)[1])

        return _milliseconds(work, trial.device)

    fused, sdpa = (list(map(partial(milliseconds, each), NAMED_MASKS.values())) for each in (ops, with_sdpa(ops)))
    times = "; ".join(f"{name} {a:.1f} and {b:.1f} ms" for name, a, b in zip(NAMED_MASKS, fused, sdpa, strict=True))
    faster = "fused" if sum(fused) <= sum(sdpa) else "sdpa"
    fix = None if faster == "fused" else "For speed, set train.attention=sdpa in every run that you will compare."
    return Finding(
        "attention", f"{faster} is faster. Fused and SDPA on {len(lengths)} sequences of up to 512: {times}{tiles}", fix
    )


def _milliseconds(work: Callable[[], object], device: torch.device) -> float:
    return 1000 * statistics.median(hardware.kernel_seconds(work, device) for _ in range(3))


def _apex(trial: CheckCase) -> Finding:
    if problem := apex_problem():
        fix = f"It is optional, and is not the `apex` on PyPI. {build_guide()}"
        return Finding("apex", f"{problem}; our own fused update will run", fix)
    ops = load_backend("auto", trial.device, trial.dtype)
    for name, is_lamb in [("AdamW", False), ("LAMB", True)]:
        if fault := check_op("update", with_apex(ops), replace(trial, is_lamb=is_lamb)):
            return Finding("apex", f"its {name} {fault}; our own fused update will run", build_guide())
    make, rule = Samples(trial.dtype, trial.device), Rule((0.9, 0.999), 1e-6, 0.01, is_lamb=False)
    state = make.flat_state([trial.vocabulary * trial.hidden // CHUNK])
    controls = make.controls(rule, lr=0.0)
    updates = partial(ApexUpdate(state, rule), controls), partial(ops.update, state, rule, controls)
    theirs, ours = (_milliseconds(update, trial.device) for update in updates)
    found = f"it is built. AdamW on the word table takes {theirs:.2f} ms by apex, and {ours:.2f} ms by our own update"
    return Finding("apex", found, "For speed, set runtime.optimizer=torch." if ours < 0.9 * theirs else None)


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
        return Finding("collectives", f"{library} on {counted(ranks, 'rank')}: {problem}", fix, ok=False), None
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
    gpu, backward_ms = _BACKWARD_MS[min(max(hardware.capability(device)[0], 7), 9)]

    def step_ms(sum_ms: float) -> float:
        """Forward, then backward beside the blocks' sums, then the word table's, whose gradient comes last."""
        words_ms = sum_ms * _BERT_BASE.vocabulary * _BERT_BASE.hidden / _PARAMETERS
        return backward_ms / 2 + max(backward_ms, sum_ms - words_ms) + words_ms

    saved = 1 - step_ms(sum_ms / 2) / step_ms(sum_ms)
    found += f"; 16 bits would save an estimated {saved:.0%} of a step of 32 × 512 tokens a GPU, at {gpu}'s speed"
    fix = "For speed, set runtime.allreduce_16bit=true in every run that you will compare."
    return Finding("bandwidth", found, fix if saved >= _WORTH_SAVING else None)
