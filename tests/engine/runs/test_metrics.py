import threading

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from paribus.engine.runs.metrics import Metrics, read_column


def shown(folder):
    return [
        (event.step, event.value) for event in EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("loss")
    ]


def test_the_caller_writes_tensorboard_itself_so_that_a_full_disk_raises_there(tmp_path):
    threads, metrics = set(threading.enumerate()), Metrics(tmp_path, 0)
    metrics.write(1, loss=0.5)
    assert set(threading.enumerate()) <= threads
    assert shown(tmp_path) == [(1, 0.5)]
    metrics.close()


def test_steps_that_run_again_replace_their_first_values(tmp_path):
    for resumed_at, loss in ((0, 1.0), (1, 2.0)):
        metrics = Metrics(tmp_path, resumed_at)
        for step in range(resumed_at + 1, 4):
            metrics.write(step, loss=loss)
        metrics.close()
    assert shown(tmp_path) == read_column(tmp_path, "loss") == [(1, 1.0), (2, 2.0), (3, 2.0)]


def test_a_line_that_a_kill_cut_just_before_its_end_does_not_swallow_the_next(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 1, "loss": 1.0}\n{"step": 1, "checkpoint_s": 0.1}')
    metrics = Metrics(tmp_path, 1)
    metrics.write(2, loss=2.0)
    metrics.close()
    assert read_column(tmp_path, "loss") == [(1, 1.0), (2, 2.0)]
