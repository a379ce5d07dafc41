import os

from paribus.engine.runs.run import Run
from tests.support.runs import lines, run_here


def test_the_log_of_a_step_is_on_disk_before_its_checkpoint(corpus, tmp_path, monkeypatch):
    synced, fsync = [], os.fsync

    def watched(descriptor):
        log = tmp_path / "metrics.jsonl"
        if log.exists() and os.path.samestat(os.fstat(descriptor), log.stat()):
            synced.append((len(lines(tmp_path)), len(Run(tmp_path).checkpoints.paths())))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watched)
    run_here(corpus, tmp_path, train__steps=4, runtime__checkpoint_every=2)
    assert synced == [(2, 0), (4, 1)]
