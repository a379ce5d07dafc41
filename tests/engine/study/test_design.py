"""From a study's file to its units, with no training."""

import json
import shutil
from pathlib import Path

import pytest

from paribus.data.io.errors import DataError
from paribus.data.io.files import file_digest
from paribus.data.prepare import preparation
from paribus.engine.core.exceptions import UserError
from paribus.engine.study.design import design_of
from paribus.engine.study.evaluations import Finetuning
from paribus.engine.study.running import Options, open_study
from paribus.engine.study.study_file import BUILT_IN, read_study
from paribus.engine.study.study_folder import Folder
from paribus.engine.study.units import RateTrial
from tests.support.corpus import json_lines, make_corpus, make_documents, write_vocab
from tests.support.runs import ROOT
from tests.support.studies import FINETUNE, SYSTEMS, write_study
from tests.support.tasks import write_glue


@pytest.fixture
def design(tmp_path):
    def design(text, *overrides):
        (tmp_path / "study.yaml").write_text(f"recipe: bert-tiny\n{text}", encoding="utf-8")
        return design_of(read_study(str(tmp_path / "study.yaml")), overrides)

    return design


@pytest.fixture
def names(studies, tmp_path):
    def names(*overrides, options=None, **keys):
        study = studies.plan(write_study(tmp_path, **keys), tmp_path / "out", *overrides, **(options or {}))
        return {unit.path.name for unit in study.units}

    return names


def models(row):
    return [model.settings for part in row.parts for model in part.models]


def test_the_paper_study_has_every_rerun_row_of_both_tables():
    rows = design_of(read_study("paper"), []).rows
    found = [(row.system, len(row.parts), [(m.objective, m.train.steps, m.seed) for m in models(row)]) for row in rows]

    def table(steps):
        mlm, l2r, r2l = ((objective, steps, 0) for objective in ("mlm", "l2r", "r2l"))
        singles = [("BERT", 1, [mlm]), ("L2R", 1, [l2r]), ("R2L", 1, [r2l])]
        seeds = ("L2R + L2R", 2, [l2r, ("l2r", steps, 1)])
        return [*singles, ("ELMo variant", 1, [l2r, r2l]), ("L2R + R2L", 2, [l2r, r2l]), seeds]

    assert found == table(1_000_000) + [table(200_000)[at] for at in (0, 1, 2, 4)]
    assert {len(part.axes.trials()) for row in rows for part in row.parts} == {42}
    assert {(m.model.layers, m.train.batch_size, m.train.seq_len) for row in rows for m in models(row)} == {
        (12, 256, 512)
    }


def test_mini_has_the_papers_systems_and_one_without_pretraining():
    untrained, *rows = design_of(read_study("mini"), []).rows
    assert [row.system for row in rows] == [
        row.system for row in design_of(read_study("paper"), ["train.steps=5"]).rows
    ]
    assert (models(untrained)[0].train.steps, len(untrained.parts[0].axes.trials())) == (0, 3)


def test_factors_cross_and_objectives_are_the_rows(design):
    sizes = "{small: {model: {hidden: 32}}, wide: {model.hidden: 64, model.heads: 4}}"
    rows = design(f"vary:\n  train.share: [0.5, 1]\n  objective: [mlm, r2l]\n  size: {sizes}").rows
    assert [str(row) for row in rows[2:4]] == ["mlm (train.share=0.5, size=wide)", "r2l (train.share=0.5, size=wide)"]
    found = [(m.train.share, m.model.hidden, m.objective) for row in rows for m in models(row)]
    assert found == [(share, hidden, name) for share in (0.5, 1) for hidden in (32, 64) for name in ("mlm", "r2l")]


def test_later_sources_win(design):
    text = (
        "settings: {train.epochs: 2, seed: 4}\nvary: {optim.lr: [1e-3]}\nsystems: {A: {seed: +1}, B: {train.steps: 0}}"
    )
    rows = design(text, "train.steps=9", "optim.lr=0.1,0.2", "finetune.seed=7,8", "train.precision=fp16").rows
    found = [(m.optim.lr, m.seed, m.train.steps, m.train.epochs) for row in rows for m in models(row)]
    assert found == [(0.1, 5, 9, None), (0.1, 4, 0, None), (0.2, 5, 9, None), (0.2, 4, 0, None)]
    assert (rows[0].parts[0].axes.seeds, rows[0].parts[0].settings.train.precision) == ((7, 8), "fp16")


def test_how_to_compute_reaches_fine_tuning_too(design):
    (row,) = design("systems: {A: {}}", "runtime.graphs=false", "runtime.blas=torch").rows
    assert (row.parts[0].settings.runtime.graphs, row.parts[0].settings.runtime.blas) == (False, "torch")


def test_original_elmo_is_a_setting_of_joint_systems_only(design):
    rows = design("finetune: {model.combine: concatenation}\nsystems: {A: {}, B: {joint: [A, {objective: r2l}]}}").rows
    assert [row.parts[0].settings.model.combine for row in rows] == [None, "concatenation"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("objective: l2r", "line 2: objective is a setting. Put it under `settings`"),
        ("sytems: {}", "'sytems' in .*line 2 is not a known key. The nearest is systems"),
        ("version: 2", "line 2: this paribus reads version 1"),
        ("title: a\ntitle: b", "title is set twice: in .*line 2 and in .*line 3"),
        ("settings:\n  optim.lrr: 1", "line 3 is not a known key. The nearest is optim.lr"),
        ("finetune:\n  batch_size: 1", "line 3 is not a known key. The nearest is finetune.train.batch_size"),
        ("finetune:\n  learning_rate: 1", "line 3 is not a known key. The nearest is finetune.optim.lr"),
        ("corpus:\n  tokeniser: a", "line 3 is not a known key. The nearest is tokenizer"),
        ("name: a", "line 2 is not a known key"),
        ("tune:\n  steps: 5", "line 2 lacks `rates`"),
        ("vary: {seed: [{a: 1}]}", "line 2: expected a word, a number or a plain list for seed"),
        ("systems: {A: {ensemble: [{}, {ensemble: [{}, {}]}]}}", "line 2: an ensemble takes single or joint"),
        ("finetune:\n  seed: [1, x]", "seed=x in .*line 3 is not valid"),
        ("finetune: {objective: mlm}", "decides objective"),
        ("vary:\n  objective: [mlm, clm]", "objective=clm in .*line 3"),
        ("vary: {seed: [1, 1]}", "list each value of seed once"),
        ("vary: {runtime.log_every: [1, 2]}", "changes no result"),
        ("vary: {objective: [mlm, l2r]}\nsystems: {A: {objective: mlm}}", "objective=l2r, which no system uses"),
        (f"vary: {{seed: {list(range(40))}, train.steps: {list(range(40))}}}", "more than 1,000"),
        ("systems:\n  A: {ensemble: [B, C]}", "line 3: no system above is named 'B'"),
        ("systems: {A: {joint: [{}]}}", "takes two members"),
        ("systems: {A: {joint: [{}, {}]}, B: {joint: [A, {}]}}", "`joint` takes single ones"),
        ("systems: {A: {skip: {seed: 1}}}", "no seed of 1 to skip"),
        ("systems: {A: {finetune.model.combine: mixture}}", "for a `joint` system"),
        ("systems: {A: {joint: [{finetune.seed: 1}, {finetune.seed: 2}]}}", "differ in finetune.seed"),
        ("tune: {rates: [1e-3], steps: 5}", "line 2 is not valid: it should be two or more rates"),
        ("tasks:", "line 2 is not valid: it should be one or more names"),
        ("vary: {train.steps: [10,000]}", "line 2: 10,000 .* Write 10000"),
        ("vary: {train.steps: [100, 000, 200, 000]}", "Write 100000,"),
        ("vary: {train.steps: [5000, 1,500,000]}", "Write 1500000,"),
        ("settings: {runtime.milestones: [1,050]}", "Write 1050"),
        ("settings:\n  train.steps: 10,000", "line 3: .* Write 10000"),
        ("settings: {train.steps: 2,500}", "line 2: 2,500 .* Write 2500"),
        ("finetune: {train.batch_size: [1,024]}", "Write 1024"),
        ("finetune:\n  train.batch_size: 1,024", "Write 1024"),
        ("systems: [A]", "expected `key: value` lines for systems"),
    ],
    ids=lambda value: value[:24],
)
def test_mistakes_name_their_line_and_cause(text, message, design):
    with pytest.raises((DataError, UserError), match=message):
        design(text)


def test_a_thousands_comma_is_refused_on_the_command_line_too_and_other_commas_part_values(design):
    with pytest.raises(DataError, match=r"the command line: .* Write 10000"):
        design("vary: {train.steps: [1]}", "train.steps=10,000")
    rows = design("vary: {train.steps: [0,100,200]}\nfinetune: {seed: [001,002], optim.lr: [1,0.001]}").rows
    assert [models(row)[0].train.steps for row in rows] == [0, 100, 200]
    assert (rows[0].parts[0].axes.seeds, rows[0].parts[0].axes.rates) == ((1, 2), (1, 0.001))


def test_an_override_that_would_do_nothing_is_refused():
    with pytest.raises(UserError, match="Every system of paper sets objective"):
        design_of(read_study("paper"), ["objective=l2r"])


def test_units_are_named_by_settings_and_data_alone(names, tmp_path):
    usual = names()
    pretraining = {name for name in usual if name.startswith("pretrain")}
    assert (len(pretraining), len(usual)) == (3, 3 + 4 * 2)
    renamed = {"Other": SYSTEMS["R2L"], **SYSTEMS}
    assert names("runtime.log_every=7", "model.intermediate=128", "finetune.seed=1,2,3", systems=renamed) == usual
    assert names(vary={"seed": [0, 1]}) > usual
    assert names(finetune=FINETUNE | {"train.epochs": 3}) & usual == pretraining
    assert not names("optim.weight_decay=0") & usual
    assert not names(options={"data": [make_corpus(tmp_path / "corpus", seed=1).path]}) & usual
    assert names(options={"glue": write_glue(tmp_path / "glue", ["rte", "stsb"], rows=60)}) & usual == pretraining


@pytest.mark.parametrize(
    "file",
    [*map(BUILT_IN.get, ["demo", "mini", "paper"]), Path(__file__).with_name("every_role.yaml")],
    ids=lambda f: f.stem,
)
def test_units_keep_the_names_that_they_were_released_with(file, tmp_path):
    """Release 5e656bf gave these names. Under others, users' finished work would be trained again."""
    stored = shutil.copytree(ROOT / "tests" / "releases" / "5e656bf", tmp_path / "stored")  # planning adds an index
    options = Options(data=[stored / "corpus"], tasks=[str(stored / "study" / "pets.yaml")])
    study = open_study(design_of(read_study(str(file)), []), Folder(tmp_path / "out"), options)
    released = json.loads(Path(__file__).with_name("unit_names.json").read_text())
    assert sorted(unit.path.name for unit in study.units) == released[file.stem]


def test_paths_start_from_the_folder_of_the_study(design, tmp_path):
    (tmp_path / "start").mkdir()
    (tmp_path / "own.yaml").touch()
    text = "glue: data\ntasks: [rte, own.yaml]\ncorpus: {inputs: a.txt, tokenizer: some/bert}\n"
    found = design(text + "vary: {init: [start, some/bert, none]}")
    assert (found.file.glue, found.file.tasks) == (str(tmp_path / "data"), ["rte", str(tmp_path / "own.yaml")])
    assert (found.file.corpus.inputs, found.file.corpus.tokenizer) == ((str(tmp_path / "a.txt"),), "some/bert")
    starts = {row.system: models(row)[0].init for row in found.rows}
    assert starts == {"init=start": str(tmp_path / "start"), "init=some/bert": "some/bert", "init=none": None}
    assert design("corpus: [a, b]").file.corpus.inputs == (str(tmp_path / "a"), str(tmp_path / "b"))


def test_lengths_and_seeds_share_their_rate_trials(studies, tmp_path):
    vary = {"objective": ["mlm", "l2r"], "train.steps": [4, 8], "seed": [0, 1]}
    file = write_study(tmp_path, systems=None, vary=vary, tune={"rates": [1e-2, 1e-3], "steps": 3})
    units = studies.plan(file, tmp_path / "out").units
    assert sum(isinstance(unit, RateTrial) for unit in units) == 2 * 2
    assert all(units.index(needed) < units.index(unit) for unit in units for needed in unit.needs)
    assert all(isinstance(unit, Finetuning) for unit in units[4 + 8 :])
    assert not any(isinstance(unit, RateTrial) for unit in studies.plan(file, tmp_path / "out", "optim.lr=1").units)


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ({"ensemble": [{}, {"seed": 0}]}, "the same member twice"),
        ({"ensemble": [{}, {"finetune.train.max_rows": 9}]}, "different rows"),
        ({"ensemble": [{}, {"finetune.seed": 9}]}, "no fine-tuning seed in common"),
        ({"joint": [{}, {"model.layers": 1}]}, "differ in shape"),
        ({"finetune.train.seq_len": 128}, "finetune.train.seq_len is 128"),
    ],
)
def test_impossible_systems_are_refused_before_anything_is_made(system, message, studies, tmp_path):
    with pytest.raises(UserError, match=message):
        studies.run(write_study(tmp_path, systems={"A": system}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_every_missing_task_is_reported_before_anything_is_made(studies, study_file, tmp_path):
    with pytest.raises(UserError, match=r"(?s)no RTE/train.tsv.*no CoLA/train.tsv"):
        studies.run(study_file, tmp_path / "out", glue=write_glue(tmp_path, ["stsb"]), tasks=["stsb", "rte", "cola"])
    assert not (tmp_path / "out").exists()
    with pytest.raises(UserError, match="holds files and no study"):
        studies.run(study_file, tmp_path)


def test_a_study_with_no_tasks_named_says_how_to_do_without_glue(studies, tmp_path):
    file = write_study(tmp_path, tasks=None)
    with pytest.raises(UserError, match=r"need --glue.*--tasks none"):
        studies.plan(file, tmp_path / "out", glue=None)
    units = studies.plan(file, tmp_path / "out", glue=None, tasks=["none"]).units
    assert [unit.path.name.split("-")[:2] for unit in units] == [["pretrain", name] for name in ("mlm", "l2r", "r2l")]


def test_tuning_without_a_validation_split_says_why_there_is_none(studies, tmp_path):
    file = write_study(tmp_path, tune={"rates": [1e-2, 1e-3], "steps": 3})
    corpus = make_corpus(tmp_path / "corpus", documents=1, validation=0.5)
    with pytest.raises(UserError, match=r"`tune` picks .* One document cannot be split"):
        studies.plan(file, tmp_path / "out", data=[corpus.path])


def test_a_study_of_too_many_runs_is_refused_before_its_corpus_is_prepared(studies, tmp_path, monkeypatch):
    (text := tmp_path / "text.txt").write_text("Some text.")
    file = write_study(tmp_path, corpus={"train_vocab": 100})
    monkeypatch.setattr("paribus.engine.study.design.MAX_RUNS", 11)
    with pytest.raises(UserError, match=r"16 fine-tuning runs and up to 3 .* limit is 11"):
        studies.plan(file, tmp_path / "out", data=[text])
    assert not (tmp_path / "out").exists()
    assert len(studies.plan(file, tmp_path / "out", tasks=["rte"]).units) == 3 + 4


def test_one_rank_of_a_machine_reads_the_raw_text_at_each_start(studies, tmp_path, monkeypatch):
    (text := tmp_path / "text.jsonl").write_text(json_lines(make_documents()))
    file, read = write_study(tmp_path, corpus={"tokenizer": write_vocab(tmp_path / "vocab.txt").name}), []
    monkeypatch.setattr(preparation, "file_digest", lambda path: read.append(path) or file_digest(path))

    def start(attempt, rank):
        log = tmp_path / attempt / str(rank) / "error.json"
        for name, value in {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 3, "TORCHELASTIC_ERROR_FILE": log}.items():
            monkeypatch.setenv(name, str(value))
        return studies.plan(file, tmp_path / "out", data=[text]).models[0].corpus.fingerprint

    assert len({start(attempt, rank) for attempt in "ab" for rank in (1, 0, 2)}) == 1
    assert read.count(text) == 2
    text.write_text(json_lines(make_documents()[1:]))
    for rank in (1, 0):
        with pytest.raises(DataError, match="different inputs"):
            start("c", rank)


def test_an_objective_that_masks_nothing_is_trained_once_for_all_mask_rates(studies, tmp_path):
    vary = {"mask.rate": [0.15, 0.4], "objective": ["mlm", "l2r"]}
    study = studies.plan(write_study(tmp_path, systems=None, vary=vary), tmp_path / "out")
    assert sorted(map(study.label, study.models)) == ["l2r", "mlm", "mlm, mask.rate=0.4"]


def test_rate_trials_keep_their_steps_under_a_budget(studies, tmp_path):
    file = write_study(tmp_path, systems=None, tune={"rates": [1e-3, 1e-2], "steps": 2})
    *trials, model = (unit.settings.train for unit in studies.plan(file, tmp_path / "out", "train.flops=1e9").units[:3])
    assert [(train.steps, train.flops) for train in trials] == [(2, None)] * 2
    assert model.flops == 1e9
