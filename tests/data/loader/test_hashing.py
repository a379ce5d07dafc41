import numpy as np

from paribus.data.loader.hashing import Stream, draw, stream_keys


def test_draw_is_splitmix64():
    outputs = draw(np.array([1234567], dtype=np.uint64), np.arange(3))
    assert outputs.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_seeds_streams_and_counters_share_no_keys():
    keys = [stream_keys(seed, stream, np.arange(1000)) for seed in (0, 1, 2, -1, 2**63) for stream in Stream]
    assert len(np.unique(keys)) == np.size(keys)
