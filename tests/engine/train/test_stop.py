import signal

import pytest

from paribus.engine.train import stop
from paribus.engine.train.stop import stop_requests


def test_one_ctrl_c_asks_to_stop_and_a_second_interrupts():
    before = signal.getsignal(signal.SIGINT)
    with stop_requests(None) as should_stop:
        assert not should_stop()
        signal.raise_signal(signal.SIGINT)
        assert should_stop()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is before


def test_the_ctrl_c_that_torchrun_passes_on_is_no_second_one(monkeypatch):
    monkeypatch.setattr(stop, "under_torchrun", lambda: True)
    with stop_requests(None) as should_stop:
        try:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:  # it would end the whole of pytest
            pytest.fail("the rank was interrupted before it could save")
        assert should_stop()
