"""The choice of tiles and BLAS, on a GPU that only lists its launches and whose clock the tests set."""

import errno
from dataclasses import replace

import pytest
import torch

from paribus.bench.compile.offline import listed_launches
from paribus.engine.config.settings import Settings, updated
from paribus.engine.device import choices, startup
from paribus.engine.device.startup import Findings
from paribus.engine.model.shape import Shape
from paribus.engine.runs.run import Run
from paribus.kernels import triton as ops
from paribus.kernels.check.oracle import CheckCase
from paribus.kernels.contract.mask import BIDIRECTIONAL, CAUSAL
from paribus.kernels.contract.unavailable import BackendUnavailable
from paribus.kernels.triton import cublas, runtime, tuning
from tests.support.gpus import pretend_gpu
from tests.support.runs import run_here

TRIAL = CheckCase(torch.device("meta"), torch.float16, 64, 1, 256, 100, CAUSAL, 0.1, 0.1)
DEFAULT, FAST = ("64x64w4s1", "64x32w4s1", "64x32w4s1"), ("128x64w8s1", "64x32w4s1", "32x32w4s1")


class Volta:
    """A GPU on which a launch takes a second, unless `costs` has its kernel and tile."""

    def __init__(self):
        self.costs, self.launched, self.checked, self.fault = {}, [], [], None
        self.preferred = "cublas"

    def launch(self, kernel, arguments):
        is_cuda = arguments and "qkv" not in arguments  # such a launch names its constants only
        tile = ("cuda",) if is_cuda else (arguments["QUERIES"], arguments["KEYS"]) if arguments else ()
        self.launched.append((kernel, *tile) if tile else kernel)
        if isinstance(cost := self.costs.get(self.launched[-1]), Exception):
            raise cost

    def prefer(self, name=None):
        self.preferred = name or self.preferred
        return f"_BlasBackend.{self.preferred.title()}"

    def seconds(self, work, _):
        self.launched.clear()
        work()
        return sum(self.costs.get(launch, 1.0) for launch in self.launched)

    def check(self, op, tiled, trial):
        self.checked.append(tiled.attention.keywords["tiles"] if op == "attention" else tiled.linear_weight_grad)
        return self.fault(self.checked[-1]) if callable(self.fault) else self.fault


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    gpu = Volta()
    gpu.costs = {("attention_kernel", 128, 64): 0.5, ("attention_key_value_grad_kernel", 32, 32): 0.9}
    gpu.costs["attention_query_grad_kernel", 32, 32] = 0.99  # within the margin
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(runtime, "TRITON", (3, 1))
    monkeypatch.setattr(tuning, "_TOKENS", 64)
    monkeypatch.setattr(choices, "kernel_seconds", gpu.seconds)
    monkeypatch.setattr(choices, "check_op", gpu.check)
    monkeypatch.setitem(cublas.WAYS, "cublaslt", lambda *_: gpu.launch("cublasLtMatmul", {}))
    monkeypatch.setattr(torch.backends.cuda, "preferred_blas_library", gpu.prefer)
    with listed_launches(70, gpu.launch):
        yield gpu


def choose(given=None, trial=TRIAL):
    return choices.choose_tiles(ops, trial, 32, given)


def test_each_kernel_gets_its_fastest_tile_and_the_choice_is_checked(gpu):
    assert choose() == FAST
    assert gpu.checked == [FAST]


def test_a_cuda_kernel_is_taken_where_it_is_faster_and_right_and_else_gives_way_aloud(gpu, capsys):
    gpu.costs["attention_query_grad_kernel", "cuda"] = gpu.costs["attention_key_value_grad_kernel", "cuda"] = 0.5
    gpu.costs["attention_kernel", "cuda"] = RuntimeError("NVRTC cannot compile it")
    assert choose() == (FAST[0], "cuda", "cuda") == gpu.checked[0]
    assert "leaves out ['cuda', '64x32w4s1', '64x32w4s1'], which cannot compile" in capsys.readouterr().err
    gpu.fault = "gives wrong numbers"
    assert choose() == DEFAULT
    assert "'cuda'] it gives wrong numbers" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arch", "change", "is_offered"),
    [
        (70, {}, True),
        (70, {"heads": 2}, False),
        (70, {"dtype": torch.float32}, False),
        (75, {}, False),
        (80, {}, False),
    ],
)
def test_the_cuda_kernels_are_for_heads_of_64_in_fp16_on_a_v100(gpu, arch, change, is_offered):
    with listed_launches(arch, gpu.launch):
        assert ["cuda" in own for own in tuning.candidates(replace(TRIAL, **change))] == [is_offered] * 3


def test_later_runs_repeat_the_first_choice_under_any_mask(gpu):
    choose()
    gpu.costs, gpu.launched = {}, []
    assert choose(trial=replace(TRIAL, mask=BIDIRECTIONAL)) == FAST
    assert gpu.launched == []


def test_a_choice_needs_no_cache(gpu, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", __file__)
    assert choose() == FAST


def test_given_tiles_stay_unless_they_are_another_gpus(gpu):
    assert choose(DEFAULT) == DEFAULT
    assert gpu.launched == []
    assert choose(("64x32w4s3", "64x32w4s3", "64x32w4s2")) == choose(("64x64w4s1",)) == FAST


def test_tiles_that_fail_or_give_wrong_numbers_are_not_taken(gpu):
    gpu.costs["attention_kernel", 128, 64] = RuntimeError("out of resources")
    assert choose() == (DEFAULT[0], *FAST[1:])
    gpu.fault = "gives wrong numbers"
    assert choose() == choose(FAST) == DEFAULT


def test_a_passing_error_rules_out_no_tile(gpu):
    costs = dict(gpu.costs)
    gpu.costs["attention_kernel", 128, 64] = OSError(errno.ESTALE, "Stale file handle")
    with pytest.raises(BackendUnavailable, match="Stale file handle"):
        choose()
    gpu.costs = costs
    assert choose() == FAST


def test_a_damaged_memory_of_a_choice_is_timed_again(gpu, tmp_path):
    choose()
    for path in tmp_path.rglob("choices/*"):
        path.write_text("")
    assert choose() == FAST


@pytest.mark.parametrize(("cost", "faster"), [(0.9, "cublaslt"), (0.99, "cublas"), (RuntimeError("no"), "cublas")])
def test_the_faster_blas_is_taken_and_remembered(cost, faster, gpu):
    gpu.costs["cublasLtMatmul"] = cost
    assert choices.choose_blas(ops, TRIAL, 32, None) == faster
    assert gpu.preferred == (faster if torch.__version__ >= "2.8" else "cublas")
    gpu.costs["cublasLtMatmul"] = 5 if faster == "cublaslt" else 0
    assert choices.choose_blas(ops, TRIAL, 32, None) == faster
    assert gpu.checked == [cublas.WAYS[faster]] * 2


@pytest.mark.parametrize(("wrong", "taken"), [(["cublaslt"], "cublas"), (["cublaslt", "cublas"], "torch")])
def test_a_blas_that_fails_its_check_gives_way_aloud(wrong, taken, gpu, capsys):
    gpu.fault = lambda way: "is wrong" * (way in map(cublas.WAYS.get, wrong))
    assert choices.choose_blas(ops, TRIAL, 32, "cublaslt") == taken
    assert capsys.readouterr().err.count("is wrong") == len(wrong)


def test_with_one_tiling_nothing_is_timed(gpu):
    assert choose(trial=replace(TRIAL, dtype=torch.float32)) == ("32x16w4s1", "16x16w4s1", "16x16w4s1")
    assert gpu.launched == []


def test_a_choice_reaches_the_launches(gpu):
    chosen = startup.as_chosen(ops, updated(Settings(), {"runtime.tiles": FAST, "runtime.blas": "cublas"}))
    tuning.sample_attention(TRIAL, 32)(chosen)
    tuning.sample_gemms(TRIAL, 32)(chosen)
    assert gpu.launched[-4:] == ["cublasGemmEx"] * 4
    assert [launch[1:] for launch in gpu.launched[:3]] == [(128, 64), (64, 32), (32, 32)]


@pytest.mark.parametrize(
    ("device", "findings", "values", "picks"),
    [
        ("cuda", Findings(), {}, True),
        ("cpu", Findings(), {}, False),
        ("cuda", Findings(), {"train.attention": "sdpa"}, False),
        ("cuda", Findings(), {"runtime.backend": "reference"}, False),
        ("cuda", Findings(slow_attention="it has no tensor cores"), {}, False),
        ("cuda", Findings(faults={"attention": "is wrong"}), {}, False),
    ],
)
def test_only_a_sound_fused_attention_on_a_gpu_is_tuned(device, findings, values, picks, monkeypatch):
    pretend_gpu(monkeypatch, (8, 0))
    monkeypatch.setattr(choices, "choose_tiles", lambda *_: FAST)
    monkeypatch.setattr(choices, "choose_blas", lambda *_: "cublaslt")
    picked = startup.time_choices(ops, findings, Shape(100), updated(Settings(), values), torch.device(device))
    has_blas = device == "cuda" and "runtime.backend" not in values
    assert picked == {"runtime.tiles": FAST if picks else None, "runtime.blas": "cublaslt" if has_blas else None}


def test_a_run_records_its_choices_and_resumes_on_them(corpus, tmp_path, monkeypatch):
    used, time_choices = [], startup.time_choices
    pretend_gpu(monkeypatch, (8, 0))
    monkeypatch.setattr(startup, "time_choices", lambda *given: time_choices(*given[:-1], torch.device("cuda")))
    monkeypatch.setattr(startup, "as_chosen", lambda ops, settings: used.append(settings.runtime) or ops)
    monkeypatch.setattr(tuning, "candidates", lambda _: list(zip(DEFAULT, FAST, strict=True)))
    monkeypatch.setattr(choices, "check_op", lambda *_: None)
    monkeypatch.setattr(torch.backends.cuda, "preferred_blas_library", Volta().prefer)
    for fastest in ({"attention": FAST, "linear": ["cublaslt"]}, {"attention": DEFAULT, "linear": ["cublas"]}):
        monkeypatch.setattr(choices, "_fastest", lambda op, *_, fastest=fastest: fastest[op])
        run_here(corpus, tmp_path, runtime__time_limit=1e-9, train__precision="bf16")
    assert used == [launch.runtime for launch in Run(tmp_path).record().launches]
    assert [(runtime.tiles, runtime.blas) for runtime in used] == [(FAST, "cublaslt")] * 2
