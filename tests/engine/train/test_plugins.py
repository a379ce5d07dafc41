import json

import pytest
import torch

from paribus.data.io.errors import DataError
from paribus.data.loader.objectives import DECLARED
from paribus.data.loader.plugins import load_plugins
from paribus.data.tasks.catalog import find_task
from paribus.engine.audit.factors import factors_at
from paribus.engine.audit.verdicts import audit
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.finetuning import finetune
from paribus.engine.finetune.start import finetune_settings
from paribus.engine.inference.evaluation import evaluate
from paribus.engine.inference.load import load_model
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.runs.sources import open_members
from tests.support.faults import finished_ranks, forked
from tests.support.runs import ROOT, assert_same_curves, column, lines, pretrain_arguments, run_here, weights

EXAMPLE = ROOT / "examples" / "rare.py"
CAUSAL = """rows = np.flatnonzero(text.tokens != text.vocabulary.sep)
    inputs, targets = text.tokens, text.tokens[rows + 1]
    """


@pytest.fixture(autouse=True)
def _forget_plugins():
    yield
    DECLARED.clear()


def plug_in(folder, body, like="l2r", name="own"):
    head = f"import numpy as np, paribus\n@paribus.objective(like='{like}')\ndef {name}(text, mask):\n    "
    (path := folder / "own.py").write_text(head + CAUSAL + body)
    DECLARED.clear()
    load_plugins([path])
    return path


def test_the_manual_shows_the_example_whole():
    assert EXAMPLE.read_text() in (ROOT / "docs" / "objectives.md").read_text(encoding="utf-8")
    assert len(EXAMPLE.read_text().splitlines()) < 30


def test_a_plugin_that_restates_l2r_trains_it_and_can_weigh_its_targets(corpus, tmp_path):
    run_here(corpus, tmp_path / "l2r", objective="l2r")
    plug_in(tmp_path, "return inputs, rows, targets")
    run_here(corpus, tmp_path / "own", objective="OWN")
    torch.testing.assert_close(weights(tmp_path / "own"), weights(tmp_path / "l2r"), rtol=0, atol=0)
    plug_in(tmp_path, "return inputs, rows, targets, [2] * len(rows)")
    run_here(corpus, tmp_path / "twice", objective="own")
    assert column(tmp_path / "twice", "loss")[0] == pytest.approx(2 * column(tmp_path / "l2r", "loss")[0])


def test_its_model_needs_the_file_only_for_its_loss_and_nothing_stored_runs_it(corpus, glue, tmp_path):
    path, run = plug_in(tmp_path, "return inputs, rows, targets"), tmp_path / "run"
    run_here(corpus, run, objective="own")
    assert path.name not in (run / "run.json").read_text()
    DECLARED.clear()
    write_huggingface(open_members(str(run)), tmp_path / "out")
    assert json.loads((tmp_path / "out" / "config.json").read_text())["is_decoder"]
    assert load_model(str(tmp_path / "out"), "cpu").objective == "own"
    settings = finetune_settings(["train.steps=1", "train.seq_len=32"])
    assert finetune([str(run)], find_task("rte"), glue, tmp_path / "tuned", settings) == "finished"
    with pytest.raises(DataError, match=r"own comes from a plug-in. Give --plugin the file as it was"):
        evaluate(str(tmp_path / "out"), corpus.path, 1024)
    with pytest.raises(UserError, match="or an objective of a --plugin"):
        run_here(corpus, run, objective="own")
    load_plugins([path])
    assert [evaluate(str(tmp_path / "out"), corpus.path, 1024).loss] == pytest.approx(column(run, "validation_loss"))


def test_an_edited_file_is_another_run_and_a_confound(corpus, finished_run, tmp_path):
    plug_in(tmp_path, "return inputs, rows, targets")
    run_here(corpus, tmp_path / "first", objective="own")
    plug_in(tmp_path, "return inputs, rows, targets  # edited")
    with pytest.raises(UserError, match="begun with other settings"):
        run_here(corpus, tmp_path / "first", objective="own")
    run_here(corpus, tmp_path / "second", objective="own")

    def confounds(*paths):
        return audit({str(path): factors_at(path) for path in paths}, ["objective"]).confounds

    assert confounds(tmp_path / "first", tmp_path / "second") == ["pretrain.plugin"]
    assert confounds(tmp_path / "first", finished_run) == []
    run_here(corpus, tmp_path / "mixed", objective="{own: 1, l2r: 1}")
    assert confounds(tmp_path / "first", tmp_path / "mixed") == ["pretrain.plugin"]
    assert confounds(tmp_path / "second", tmp_path / "mixed") == []


def test_the_mask_settings_of_another_phase_do_not_reach_it(corpus, tmp_path):
    plug_in(tmp_path, "return inputs, rows, targets, [mask.rate] * len(rows)")
    run_here(corpus, tmp_path / "alone", objective="own")
    run_here(corpus, tmp_path / "first", earlier_phases="{own: 2}", mask__rate=0.5)
    assert column(tmp_path / "first", "loss")[:2] == column(tmp_path / "alone", "loss")[:2]


def test_an_error_in_the_file_names_its_line(corpus, tmp_path):
    path = plug_in(tmp_path, "inputs[0] = 1")
    with pytest.raises(DataError, match=r"own.py, line 6: ValueError: assignment destination is read-only"):
        run_here(corpus, tmp_path / "run", objective="own")
    path.write_text(path.read_text().replace("(like='l2r')", ""))
    with pytest.raises(DataError, match=r"own.py, line 2: TypeError"):
        load_plugins([path])


def test_the_commands_take_it_in_a_mixture_and_a_phase_on_two_ranks(corpus, tmp_path):
    changes = {"objective": "{rare: 1, l2r: 1}", "earlier_phases": "{rare: 2}"}
    finished_ranks(2, *pretrain_arguments(corpus, tmp_path / "two", **changes), "--plugin", EXAMPLE)
    printed = forked("evaluate", tmp_path / "two", "--data", corpus.path, "--plugin", EXAMPLE).output
    assert f"{{l2r: 1, rare: 1}} loss {column(tmp_path / 'two', 'validation_loss')[0]:.3f}"[:-1] in printed
    load_plugins([EXAMPLE, EXAMPLE])
    run_here(corpus, tmp_path / "one", **changes)
    assert_same_curves(tmp_path / "two", tmp_path / "one")
    assert min(line["step"] for line in lines(tmp_path / "one", "loss_rare")) > 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return inputs", "return inputs, rows and targets"),
        ("return inputs[1:], rows, targets", "an input for each token"),
        ("return inputs, rows, targets[1:]", "one target, and any weight, for each row"),
        ("return inputs, rows, targets + 202", "targets that are integers from 0 to 201"),
        ("return inputs - 3, rows, targets", "inputs that are integers from 0 to 201"),
        ("return inputs, rows + 2, targets", "rows that are integers"),
        ("return inputs, inputs > 9, inputs", "rows that are integers"),
        ("return inputs, rows[::-1], targets", "ascending order"),
        ("return inputs, rows, targets, targets * np.inf", "finite weights"),
        ("return inputs, rows, np.random.permutation(targets)", r"with text.random\(\) alone"),
        ("return inputs, rows[:0], targets[:0]", "predict something"),
        ("return inputs, rows[::2], targets[::2]", "alike in every batch"),
    ],
)
def test_a_faulty_objective_is_refused_before_a_folder_is_made(body, message, corpus, tmp_path):
    plug_in(tmp_path, body)
    with pytest.raises(DataError, match=f"The objective own must .*{message}"):
        run_here(corpus, tmp_path / "run", objective="own")
    assert not (tmp_path / "run").exists()


def test_a_faulty_file_is_refused(tmp_path):
    with pytest.raises(DataError, match="Rename the objective mlm"):
        plug_in(tmp_path, "pass", name="mlm")
    with pytest.raises(DataError, match=r"is like 'electra'. Choose from mlm, l2r, r2l, mntp, diffusion"):
        plug_in(tmp_path, "pass", like="electra")
    with pytest.raises(DataError, match="both have the objective rare"):
        load_plugins([plug_in(tmp_path, "pass", name="rare"), EXAMPLE])
    (tmp_path / "empty.py").write_text("")
    with pytest.raises(DataError, match="has no objective"):
        load_plugins([tmp_path / "empty.py"])
