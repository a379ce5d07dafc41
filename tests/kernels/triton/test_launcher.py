"""Our launcher hands a compiled kernel what Triton's own would, under each release that the tests have."""

import errno
import itertools
import os
from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from paribus.kernels.contract.mask import CAUSAL
from tests.support.compilers import Compilers

pytest_plugins = ["tests.support.compilers"]


def calls_of_both_launchers(arch):
    """Triton picks the variants and compiles nothing. A call is its variant, grid, stream and arguments."""
    import triton

    from paribus.bench.compile.offline import stubbed_launches
    from paribus.kernels import triton as ops
    from paribus.kernels.check.oracle import OPS, CheckCase
    from paribus.kernels.check.samples import Samples
    from paribus.kernels.triton.launcher import Launcher

    calls, variants, launch = {True: [], False: []}, itertools.count(), Launcher.launch

    def note(*call):
        calls[Launcher.is_direct].append([id(x) if isinstance(x, torch.Tensor) else x for x in call[:6] + call[9:]])

    def compiled(*_, **__):
        return SimpleNamespace(run=note, function=next(variants), packed_metadata=(4,), launch_metadata=lambda *_: None)

    def both_ways(*arguments, **constants):
        for Launcher.is_direct in (False, True):
            launch(*arguments, **constants)

    assert Launcher.is_direct, triton.__version__
    with (
        stubbed_launches(arch, note),
        mock.patch("triton.compiler.compile", compiled),
        mock.patch.object(Launcher, "launch", both_ways),
    ):
        for dtype, rate in [(torch.float16, 0.1), (torch.float32, 0.0)]:
            trial = CheckCase(torch.device("cpu"), dtype, 32, 2, 48, 100, CAUSAL, rate, rate, is_lamb=True)
            for case in OPS.values():
                case(ops, trial, Samples(dtype, "cpu"))
        x = torch.ones(999)
        for start, rows in [(0, 16), (1, 16), (0, 1), (0, 17)]:  # a pointer that is not aligned has its own variant
            ops.bias_gelu(x[start : start + 32 * rows].view(rows, 32), x[:32])
    return calls[True], calls[False]


@pytest.mark.compiles
@pytest.mark.parametrize("arch", [70, 80], ids="sm_{}".format)
def test_both_launchers_make_the_same_calls(compilers, arch):
    with closing(Compilers(compilers.cache)) as own:  # the stubs would stay in the common workers
        ours, theirs = own.run(calls_of_both_launchers, arch)
    assert len(ours) > 50
    assert ours == theirs


def test_a_cache_that_fails_for_a_moment_fails_no_launch(monkeypatch):
    from paribus.kernels.triton import launcher

    monkeypatch.setattr(launcher, "_PAUSE_S", 0)
    monkeypatch.setattr(launcher.Launcher, "is_direct", False)
    stale = OSError(errno.ESTALE, "Stale file handle")
    kernel = mock.Mock(side_effect=[stale, stale, None, *[stale] * 4])
    launch = launcher.Launcher({(1,): kernel})[1,]
    launch(5, WIDTH=3)
    assert kernel.call_args_list == [mock.call(5, WIDTH=3)] * 3
    with pytest.raises(OSError, match="Stale"):
        launch()


@pytest.mark.parametrize("state", ["new", "open to others", "a link", "chosen by the user"])
def test_kernels_are_compiled_into_a_private_folder_on_the_node(state, tmp_path, monkeypatch):
    from paribus.kernels.triton import runtime

    folder = tmp_path / f"paribus-triton-{os.getuid()}"
    monkeypatch.setattr(os, "environ", {"TRITON_HOME": "/somewhere"} if state == "chosen by the user" else {})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(runtime, "INTERPRETED", False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    if state == "open to others":
        folder.mkdir()
        folder.chmod(0o777)
    elif state == "a link":
        folder.symlink_to(tmp_path)
    runtime.require(torch.device("cuda"), torch.float16)
    assert os.environ.get("TRITON_CACHE_DIR") == (str(folder) if state == "new" else None)
