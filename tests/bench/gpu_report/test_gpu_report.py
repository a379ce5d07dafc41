"""The report, with stand-ins for its stages. CI runs the real ones through `make gpu-report`."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from paribus.bench.gpu_report import _stages, check_resumed, write_report
from paribus.bench.gpu_report.stages import Stage
from tests.support.nvidia_smi import write_nvidia_smi
from tests.support.runs import environment

MACHINE = {"hardware": {"cards": ["Test GPU"]}}


def shell(name, *scripts, seconds=1, **more):
    return Stage(name, seconds, [["sh", "-c", script] for script in scripts], **more)


def report(folder, *stages, seconds=600):
    ok = write_report(stages, seconds, MACHINE, folder)
    document = json.loads(next(folder.glob("*.json")).read_text())
    assert (document["format"], document["version"], document["ok"]) == ("paribus-gpu-report", 1, ok)
    return ok, document["stages"]


def test_each_stage_survives_the_one_before_and_finds_it_saved(tmp_path):
    ok, rows = report(
        tmp_path,
        shell("exits", "exit 3", "echo never"),
        shell("crashes", "kill -KILL $$"),
        Stage("is missing", 1, [[tmp_path / "nothing"]]),
        shell("is wrong", "true", result=lambda: 1 / 0),
        shell("stops and resumes", "exit 75", f"cat {tmp_path}/*.md", result=lambda: {"loss": 1}),
    )
    assert not ok
    assert [row["status"] for row in rows] == [*["failed"] * 4, "passed"]
    assert "never" not in rows[0]["output"]
    assert "| is wrong | failed |" in rows[-1]["output"]
    assert rows[-1]["result"] == {"loss": 1}


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def test_a_stage_that_hangs_is_killed_with_its_ranks_and_its_output_is_kept(tmp_path):
    hang = "trap '' INT TERM; sleep 60 & echo $!; setsid sleep 60 & echo $!; echo $$; wait"
    ok, (hung, later) = report(
        tmp_path, shell("hangs", hang, seconds=2, grace=0.5), shell("later", "true", seconds=60), seconds=62
    )
    assert (ok, hung["status"], later["status"]) == (False, "timed out", "passed")
    pids = hung["output"].splitlines()[1:]
    assert len(pids) == 3
    time.sleep(0.5)
    assert all(map(has_ended, pids))


def test_the_data_stage_writes_the_files_that_later_stages_name(tmp_path):
    stages = {stage.name: stage for stage in _stages(tmp_path, ranks=1, tiny=True)}
    subprocess.run(stages["data"].commands[0], check=True)
    (task,) = [word for word in stages["finetune"].commands[0] if word.startswith("--task=")]
    assert Path(task.removeprefix("--task=")).is_file()
    assert (tmp_path / "text.jsonl").stat().st_size > 0


def test_unused_time_passes_on(tmp_path):
    assert report(tmp_path, shell("quick", "true", seconds=600), shell("slow", "sleep 0.5", seconds=0.01))[0]


def test_output_stays_text_and_earlier_reports_stay(tmp_path):
    hostile = "```\n`````\n<script>\n# heading\n"
    (tmp_path / "output").write_bytes(hostile.encode() + b"\xff")
    report(tmp_path, shell("prints", f"cat {tmp_path}/output"))
    tokens = MarkdownIt().parse(next(tmp_path.glob("*.md")).read_text())
    assert tokens[-1].type == "fence"
    assert hostile in tokens[-1].content
    time.sleep(1)
    report(tmp_path, shell("again", "true"))
    assert len(list(tmp_path.glob("*.md"))) == len(list(tmp_path.glob("*.json"))) == 2


@pytest.mark.parametrize(
    ("losses", "resumed_at", "attention", "fault"),
    [
        ([3, 2, 1], 1, "fused", None),
        ([3, 2, 1.000001], 1, "fused", "step 3"),
        ([3, 2, 1.01], 1, "sdpa", None),
        ([3, 2, 2], 1, "sdpa", "step 3"),
        ([3, None, 1], 1, "fused", "step 2"),
        ([3, 2, 1], 0, "fused", "did not stop"),
        ([3], 1, "fused", "did not stop"),
    ],
)
def test_a_resumed_run_is_held_to_the_unbroken_one(losses, resumed_at, attention, fault, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    for run, values in ((whole, [3, 2, 1]), (broken, losses)):
        run.mkdir()
        lines = [json.dumps({"step": step, "loss": loss}) + "\n" for step, loss in enumerate(values, 1)]
        (run / "metrics.jsonl").write_text("".join(lines))
    record = {"launches": [{"step": resumed_at}], "settings": {"train": {"attention": attention}}}
    (broken / "run.json").write_text(json.dumps(record))
    if fault:
        with pytest.raises(ValueError, match=fault):
            check_resumed(whole, broken)
    else:
        assert list(check_resumed(whole, broken)["losses"].values()) == losses


@pytest.mark.parametrize(("visible", "ranks", "tiny"), [("0,1,2", 2, False), ("1", 1, False), ("", 1, True)])
def test_the_command_suits_the_gpus_keeps_to_8_minutes_and_needs_no_torch(visible, ranks, tiny, tmp_path):
    write_nvidia_smi(tmp_path, "Tesla V100, 535.104.05\nTesla V100", "535.104.05")
    code = """import runpy, sys, time
from paribus.bench import gpu_report
def run_stage(stage, deadline):
    assert "torch" not in sys.modules and deadline < time.monotonic() + 475
    return {"name": stage.name, "status": "failed", "seconds": 0, "output": str(stage.commands)}
gpu_report.run_stage = run_stage
runpy.run_module("paribus.bench", run_name="__main__")"""
    variables = environment(PATH=str(tmp_path), CUDA_VISIBLE_DEVICES=visible)
    command = [sys.executable, "-c", code, "gpu-report", "--out", tmp_path]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    markdown = Path(done.stdout.strip()).read_text()
    assert "Tesla V100 with driver 535.104.05" in markdown
    assert ("--nproc-per-node=2" in markdown, "--peers=compiled" in markdown) == (ranks == 2, not tiny)
