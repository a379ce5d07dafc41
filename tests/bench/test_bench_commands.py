"""What the commands that time training do before they time it."""

import pytest

from paribus.bench.profile import profile
from paribus.bench.scaling import scaling
from paribus.bench.step import step
from paribus.data.io.errors import DataError
from paribus.engine.core.exceptions import UserError


@pytest.mark.parametrize(("command", "options"), [(profile, {}), (scaling, {}), (step, {"peers": "none"})])
def test_a_misspelt_setting_is_named_and_nothing_is_written(command, options, tmp_path):
    with pytest.raises(DataError, match=r"nearest is optim\.lr"):
        command(["optim.rl=1"], "bert-tiny", out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_an_unknown_peer_is_named(tmp_path):
    with pytest.raises(UserError, match="--peers has 'fastest'"):
        step(peers="stock,fastest", out=tmp_path)
