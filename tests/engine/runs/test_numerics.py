"""The audit calls two releases equal if they state the same NUMERICS. These losses hold that statement true.

If a change moves them on purpose, raise NUMERICS and store the new losses under the new number. Never edit the old.
"""

import pytest

from paribus.data.tasks.catalog import find_task
from paribus.engine.finetune.finetuning import finetune
from paribus.engine.finetune.start import finetune_settings
from paribus.engine.runs.version import NUMERICS
from tests.support.runs import column, run_here

# Three training losses and the validation loss. Those of version 1 were computed by commit 5e656bf, and those
# of version 2 by the reference backend.
LOSSES = {
    1: {
        "mlm": [5.147902, 5.206579, 5.141578, 5.02011],
        "l2r": [5.053452, 5.016106, 4.87707, 4.866808],
        "r2l": [5.271896, 5.277298, 5.255157, 5.241219],
        "dropout": [5.140376, 5.202016, 5.133254, 5.009347],
        "mnli": [1.093149, 1.108137, 1.088408, 1.097982],
        "rte": [0.693002, 0.689146, 0.693819, 0.692052],
        "stsb": [5.634088, 5.08735, 7.595255, 7.934288],
    },
    2: {
        "mlm": [5.147919, 5.206637, 5.14173, 5.020385],
        "l2r": [5.053429, 5.01613, 4.87705, 4.866816],
        "r2l": [5.271867, 5.277319, 5.255124, 5.241226],
        "dropout": [5.139993, 5.201739, 5.133368, 5.009333],
        "mnli": [1.093153, 1.108136, 1.088427, 1.097985],
        "rte": [0.693023, 0.689193, 0.693829, 0.69208],
        "stsb": [5.634625, 5.087668, 7.595644, 7.934809],
    },
}
PRETRAINING = {
    "mlm": {"objective": "mlm"},
    "l2r": {"objective": "l2r", "seed": 1, "train__share": 0.5, "optim__weight_decay": 1.0},
    "r2l": {"objective": "r2l", "optim__name": "lamb", "optim__clip": 0.1},
    "dropout": {"model__dropout": 0.05, "model__attention_dropout": 0.3},
}
FINETUNING = {"mnli": ["mlm"], "rte": ["r2l"], "stsb": ["l2r", "r2l"]}


def check(name, run):
    losses = column(run, "loss")[-3:] + column(run, "validation_loss")
    assert losses == pytest.approx(LOSSES[NUMERICS][name], rel=2e-5)


@pytest.mark.parametrize("name", PRETRAINING)
def test_pretraining_gives_the_stored_losses(name, corpus, tmp_path):
    run_here(corpus, tmp_path, **PRETRAINING[name])
    check(name, tmp_path)


@pytest.mark.parametrize("task", FINETUNING)
def test_finetuning_gives_the_stored_losses(task, sources, glue, tmp_path):
    overrides = "train.seq_len=32 train.epochs=1 train.batch_size=8 optim.lr=3e-3 train.precision=fp32"
    settings = finetune_settings([*overrides.split(), "runtime.device=cpu", "runtime.log_every=1"])
    finetune([str(sources / name) for name in FINETUNING[task]], find_task(task), glue, tmp_path, settings)
    check(task, tmp_path)
