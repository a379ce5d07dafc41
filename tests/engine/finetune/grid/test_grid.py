import json
import shutil
import signal
import statistics
import zipfile

import numpy as np
import pytest

from paribus.data.io.errors import DataError
from paribus.data.tasks.catalog import GLUE, find_task
from paribus.engine.core.exceptions import UserError
from paribus.engine.finetune.chosen_tasks import EIGHT
from paribus.engine.finetune.dev_results import leaderboard_tsv
from paribus.engine.finetune.finetuning import finetune
from paribus.engine.finetune.grid import search as search_module
from paribus.engine.finetune.grid import trial as trial_module
from paribus.engine.finetune.grid.axes import Axes, Trial, grid_settings
from paribus.engine.finetune.grid.ensembling import ensemble
from paribus.engine.finetune.grid.grid import Grid
from paribus.engine.finetune.grid.search import search
from paribus.engine.finetune.grid.selection import leader
from paribus.engine.finetune.grid.submission import submit
from paribus.engine.finetune.grid.summary import summarize
from paribus.engine.finetune.scores import score
from paribus.engine.finetune.splits import Splits
from paribus.engine.finetune.start import finetune_settings
from paribus.engine.model.classifier import Classifier, Coding
from tests.support import runs
from tests.support.faults import forked
from tests.support.tasks import write_glue, write_own_task

FIXED = ["train.seq_len=32", "train.epochs=2", "train.precision=fp32", "runtime.device=cpu"]
SMALL = [*FIXED, "optim.lr=1e-3,1e-2", "train.batch_size=16", "seed=1,2"]
SINGLE = ["optim.lr=1e-2", "seed=1"]


@pytest.fixture
def run_grid(sources, glue):
    def run_grid(out, *overrides, names=("l2r",), tasks=("stsb",), data=glue):
        models, found = [str(sources / name) for name in names], [find_task(str(task)) for task in tasks]
        return search(models, found, data, Grid(out), *grid_settings([*SMALL, *overrides]))

    return run_grid


@pytest.fixture
def trained(monkeypatch):
    """The trials that were run, in order."""
    trials, run = [], trial_module.Runner.run
    monkeypatch.setattr(trial_module.Runner, "run", lambda *arguments: trials.append(arguments[2]) or run(*arguments))
    return trials


@pytest.fixture
def official_size_is_64(monkeypatch):
    for task in GLUE.values():
        for split in task.official_rows:
            monkeypatch.setitem(task.official_rows, split, 64)


def results(out, task="stsb"):
    grid = Grid(out)
    return {trial: grid.result(task, trial.name) for trial in grid.record().searches[0].axes.trials()}


def test_the_default_is_the_papers_grid():
    trials = grid_settings([])[1].trials()
    assert (len(trials), trials[0], trials[-1]) == (42, (2e-4, 16, 1), (5e-6, 32, 386))
    with pytest.raises(UserError, match="seed=x in the command line is not valid"):
        grid_settings(["seed=[1,x]"])


def test_a_grid_that_could_never_finish_is_refused_before_its_runs_are_listed():
    values = ",".join(map(str, range(1, 301)))
    with pytest.raises(UserError, match=r"27,000,000 runs for each task: 300 of optim\.lr, .* limit is 10,000"):
        grid_settings([f"{key}={values}" for key in ("seed", "train.batch_size", "optim.lr")])
    with pytest.raises(UserError, match=r"12,600 runs for each task: 7 of optim\.lr"):
        grid_settings([f"seed={values}", "train.batch_size=1,2,3,4,5,6"])


def test_ties_go_by_grid_order_and_no_score_never_wins():
    axes = Axes(rates=(3, 2, 1), batch_sizes=(1,), seeds=(1,))
    first, second, third = axes.trials()
    assert leader({third: -5.0, second: -5.0, first: None}, axes) == second
    assert leader({first: None}, axes) is None


def test_a_run_of_the_grid_is_the_run_of_finetune(run_grid, sources, glue, tmp_path):
    run_grid(tmp_path / "grid", names=["l2r", "r2l"])
    settings = finetune_settings([*FIXED, "optim.lr=1e-2", "train.batch_size=16", "seed=2"])
    finetune([str(sources / "l2r"), str(sources / "r2l")], GLUE["stsb"], glue, tmp_path / "run", settings)
    last = results(tmp_path / "grid")[Trial(1e-2, 16, 2)]
    assert leaderboard_tsv(GLUE["stsb"], last.predictions["dev"]) == (tmp_path / "run" / "dev.tsv").read_text()
    assert last.facts.tokens == runs.column(tmp_path / "run", "tokens")[-1]


def test_only_leaders_predict_test_and_scores_follow_the_best_mean(run_grid, tmp_path):
    run_grid(tmp_path, "optim.lr=1e30,1e-2,1e-9", "train.epochs=12")
    found, best = results(tmp_path), -np.inf
    for trial, result in found.items():
        assert (result.facts.score is None) == (trial.lr == 1e30)
        leads = result.facts.score is not None and result.facts.score > best
        assert ("test" in result.predictions) == leads
        best = result.facts.score if leads else best

    scores, of_seeds = summarize(Grid(tmp_path)), [found[1e-2, 16, seed].facts.score for seed in (1, 2)]
    task = scores.tasks["stsb"]
    assert (task.mean, task.deviation, task.best) == (statistics.mean(of_seeds), statistics.stdev(of_seeds), best)
    assert "of only 1 of GLUE's 8 tasks" in scores.table()
    assert json.loads((tmp_path / "scores.json").read_text())["average"] == task.mean


def test_a_grid_from_before_scores_were_standardized_grows_as_it_began(run_grid, trained, tmp_path, monkeypatch):
    tasks = [write_own_task(tmp_path, labels=(), test=False)]
    with monkeypatch.context() as earlier:
        earlier.setattr(Splits, "coding", lambda *_: Coding())
        run_grid(tmp_path / "old", *SINGLE, tasks=tasks)
        run_grid(tmp_path / "second", *SINGLE, "seed=2", tasks=tasks)
    run_grid(tmp_path / "old", *SINGLE, "seed=1,2", tasks=tasks)
    run_grid(tmp_path / "new", *SINGLE, "seed=2", tasks=tasks)
    assert [trial.seed for trial in trained] == [1, 2, 2, 2]
    old, second, new = (results(tmp_path / name, "reviews")[1e-2, 16, 2] for name in ("old", "second", "new"))
    assert old.predictions["dev"].tolist() == second.predictions["dev"].tolist() != new.predictions["dev"].tolist()

    ensemble([Grid(tmp_path / "second"), Grid(tmp_path / "new")], Grid(tmp_path / "both"))
    assert summarize(Grid(tmp_path / "both")).tasks["reviews"].runs == ["seed2"]


def test_starting_again_repeats_nothing_and_a_grid_may_grow(run_grid, trained, tmp_path):
    assert run_grid(tmp_path, "runtime.time_limit=1e-9") == "stopped"
    assert summarize(Grid(tmp_path)).tasks["stsb"].unfinished == 4
    assert run_grid(tmp_path) == run_grid(tmp_path) == "finished"
    assert len(trained) == 4
    run_grid(tmp_path, "seed=1,2,3")
    assert [trial.seed for trial in trained[4:]] == [3, 3]


@pytest.mark.parametrize(("limit", "status"), [("1e-9", "stopped"), ("1h", "finished")])
def test_a_grid_is_running_until_its_last_job_ends(limit, status, run_grid, tmp_path, monkeypatch):
    work = search_module._work

    def leave_it_to_another_job(*_):
        monkeypatch.setattr(search_module, "_work", work)
        assert run_grid(tmp_path, *SINGLE, f"runtime.time_limit={limit}") == status
        assert (tmp_path / "status").read_text() == "running\n"
        return "running"

    monkeypatch.setattr(search_module, "_work", leave_it_to_another_job)
    assert run_grid(tmp_path, *SINGLE) == "running"
    assert (tmp_path / "status").read_text() == f"{status}\n"


@pytest.mark.parametrize(("precision", "split"), [("fp32", "dev"), ("fp16", "test")])
def test_a_run_that_is_stopped_while_it_predicts_only_predicts_again(precision, split, run_grid, tmp_path, monkeypatch):
    options, outputs, batches = [*SINGLE, f"train.precision={precision}"], Classifier.outputs, []
    options.append("runtime.micro_batch_size=8")  # so that a split has several batches

    def run(name, stop_at=None):
        def watched(classifier, inputs):
            if not classifier.training:
                batches.append(len(inputs.packing.cu_seqlens) - 1)
                if stop_at and sum(batches) >= stop_at:
                    signal.raise_signal(signal.SIGUSR1)
            return outputs(classifier, inputs)

        batches.clear()
        monkeypatch.setattr(Classifier, "outputs", watched)
        return run_grid(tmp_path / name, *options)

    assert run("whole") == "finished"
    first_row = {"dev": 1, "test": 65}[split]
    for _ in range(2):
        assert run("broken", stop_at=first_row) == "stopped"
        assert sum(batches[:-1]) == first_row - 1
        assert (tmp_path / "broken" / "status").read_text() == "stopped\n"
        assert [path.name for path in (tmp_path / "broken").rglob("step-*")] == ["step-00000008"]
    assert run("broken") == "finished"

    (broken,), (whole,) = (results(tmp_path / name).values() for name in ("broken", "whole"))
    assert broken.facts.launch.step == 8
    for name in ("dev", "test"):
        assert broken.predictions[name].tobytes() == whole.predictions[name].tobytes()
    differing = {"seconds", "launch", "earlier_launches"}
    assert broken.facts.model_dump(exclude=differing) == whole.facts.model_dump(exclude=differing)
    assert not list(tmp_path.rglob("*.unfinished"))


def test_a_missing_test_file_blocks_nothing_and_costs_one_run_when_it_comes(run_grid, trained, tmp_path):
    data = write_glue(tmp_path / "glue", ["stsb"])
    (data / "STS-B" / "test.tsv").rename(tmp_path / "test.tsv")
    assert run_grid(tmp_path / "grid", data=data) == "finished"
    with pytest.raises(UserError, match="stsb has no predictions for test"):
        submit(Grid(tmp_path / "grid"), tmp_path / "out.zip")

    (tmp_path / "test.tsv").rename(data / "STS-B" / "test.tsv")
    run_grid(tmp_path / "grid", data=data)
    assert [trial.name for trial in trained[4:]] == [summarize(Grid(tmp_path / "grid")).tasks["stsb"].best_run]
    assert "test" in results(tmp_path / "grid")[trained[4]].predictions


def test_a_run_that_another_process_holds_is_waited_for_and_taken_over(run_grid, trained, tmp_path, monkeypatch):
    run_grid(tmp_path, "runtime.time_limit=1e-9")
    first = Trial(1e-3, 16, 1)
    held = Grid(tmp_path).lock("stsb", first.name)
    held.acquire()
    monkeypatch.setattr("paribus.engine.finetune.grid.search.time.sleep", lambda _: held.release())
    run_grid(tmp_path)
    assert (len(trained), trained[-1]) == (4, first)


def test_ranks_share_a_grid(run_grid, sources, glue, tmp_path):
    own = write_own_task(tmp_path / "task")
    run_grid(tmp_path / "one", tasks=["stsb", own])
    command = "glue", sources / "l2r", "--data", glue, "--out", tmp_path / "two", "--tasks", f"STS-B,{own}", *SMALL
    done = runs.paribus(*command, ranks=2)
    assert done.stdout.strip() == summarize(Grid(tmp_path / "one")).table()
    assert done.stderr.count("-batch16-") == 8


def test_other_work_is_refused(run_grid, tmp_path):
    run_grid(tmp_path / "grid", *SINGLE)
    for options, message in [
        ({"names": ["r2l"]}, "began from other weights"),
        ({"data": write_glue(tmp_path / "other", ["stsb"], rows=60)}, "other examples of stsb"),
    ]:
        with pytest.raises(UserError, match=message):
            run_grid(tmp_path / "grid", *SINGLE, **options)
    for override, message in [("seed=2", "not shrink"), ("train.epochs=3", "train.epochs: 2.0 then, 3.0 now")]:
        with pytest.raises(UserError, match=message):
            run_grid(tmp_path / "grid", *SINGLE, override)
    with pytest.raises(UserError, match="not a grid"):
        run_grid(tmp_path / "other")
    with pytest.raises(DataError, match="RTE"):
        run_grid(tmp_path / "new", tasks=["stsb", "rte"], data=tmp_path / "other")
    assert not (tmp_path / "new").exists()

    next((tmp_path / "grid").rglob("*.safetensors")).write_bytes(b"cut")
    with pytest.raises(UserError, match="is damaged"):
        run_grid(tmp_path / "grid", *SINGLE)


def test_an_ensemble_averages_best_runs_and_pairs_seeds(run_grid, tmp_path):
    members, out = [Grid(tmp_path / name) for name in ("l2r", "r2l")], Grid(tmp_path / "both")
    for member in members:
        run_grid(member.path, names=[member.path.name], tasks=["mnli"])
    ensemble(members, out)
    ensemble(members, out)

    chosen, labels = [summarize(member).tasks["mnli"] for member in members], np.array(out.tasks()["mnli"].dev_labels)

    def mean(names, split):
        return (
            sum(member.result("mnli", name).predictions[split] for member, name in zip(members, names, strict=True)) / 2
        )

    np.testing.assert_allclose(out.result("mnli", "best").predictions["ax"], mean([c.best_run for c in chosen], "ax"))
    paired = [score("accuracy", mean(names, "dev"), labels) for names in zip(*(c.runs for c in chosen), strict=True)]
    assert summarize(out).tasks["mnli"].mean == pytest.approx(statistics.mean(paired))
    with pytest.raises(UserError, match="holds another grid"):
        ensemble(members, members[0])


def test_an_ensemble_refuses_members_that_differ_in_data_or_are_unfinished(run_grid, glue, tmp_path):
    other_test = shutil.copytree(glue / "STS-B", tmp_path / "other-test" / "STS-B")
    (other_test / "test.tsv").write_text("index\tsentence1\tsentence2\n0\tbabu\tbadu\n")
    run_grid(tmp_path / "first", *SINGLE)
    for index, (overrides, data, message) in enumerate(
        [
            ([], write_glue(tmp_path / "other", ["stsb"], rows=60), "different data for stsb"),
            ([], other_test.parent, "different data for the test split"),
            (["runtime.time_limit=1e-9"], glue, "1 unfinished run "),
        ]
    ):
        run_grid(tmp_path / str(index), *SINGLE, *overrides, data=data)
        with pytest.raises(UserError, match=message):
            ensemble([Grid(tmp_path / "first"), Grid(tmp_path / str(index))], Grid(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_the_zip_has_the_leaderboards_names_counts_and_ranges(run_grid, official_size_is_64, tmp_path, monkeypatch):
    grid, out = Grid(tmp_path / "grid"), tmp_path / "out.zip"
    run_grid(grid.path, *SINGLE, tasks=EIGHT[1:])
    with pytest.raises(UserError, match="cola is missing"):
        submit(grid, out)
    run_grid(grid.path, *SINGLE, tasks=["cola"])
    submit(grid, out)

    with zipfile.ZipFile(out) as archive:
        files = {
            name: [line.split("\t") for line in archive.read(name).decode().splitlines()] for name in archive.namelist()
        }
    titles = ["CoLA", "SST-2", "MRPC", "STS-B", "QQP", "MNLI-m", "MNLI-mm", "QNLI", "RTE", "WNLI", "AX"]
    assert set(files) == {f"{title}.tsv" for title in titles}
    for rows in files.values():
        assert [row[0] for row in rows] == ["index", *map(str, range(64))]
    spelled = {name: {row[1] for row in rows[1:]} for name, rows in files.items()}
    assert spelled["WNLI.tsv"] == {"0"}
    assert spelled["AX.tsv"] <= {"entailment", "neutral", "contradiction"}
    assert all(0 <= float(value) <= 5 for value in spelled["STS-B.tsv"])

    written = out.read_bytes()
    monkeypatch.setitem(GLUE["rte"].official_rows, "test", 3000)
    with pytest.raises(UserError, match=r"RTE\.tsv has 64 rows, not the official 3,000"):
        submit(grid, out)
    with pytest.raises(UserError, match="not a zip that paribus wrote"):
        submit(grid, grid.path / "grid.json")
    assert out.read_bytes() == written


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-4] + bytes(4), lambda content: content.replace(b'steps\\":', b'stepz\\":', 1)]
)
def test_an_altered_result_is_named(run_grid, tmp_path, damage):
    run_grid(tmp_path, *SINGLE)
    (path,) = tmp_path.glob("stsb/*.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=f"{path.name} is damaged"):
        results(tmp_path)


def test_neither_a_grid_nor_a_run_goes_on_with_another_tokenizer(run_grid, sources, glue, tmp_path):
    model = tmp_path / "model"
    forked("export", sources / "mlm", "--out", model)
    commands = [
        lambda: run_grid(tmp_path / "grid", *SINGLE, "runtime.time_limit=1e-9", names=[model]),
        lambda: finetune([str(model)], find_task("rte"), glue, tmp_path / "run", finetune_settings(FIXED)),
    ]
    assert [command() for command in commands] == ["stopped", "finished"]
    definition = json.loads((model / "tokenizer.json").read_text())
    words = definition["model"]["vocab"]
    *_, first, second = words
    words[first], words[second] = words[second], words[first]
    (model / "tokenizer.json").write_text(json.dumps(definition))
    for command in commands:
        with pytest.raises(UserError, match="began with the tokenizer"):
            command()
