"""A study from end to end. All that can be wrong with its inputs is found before any long work."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from paribus.engine.config.settings import OptimSettings
from paribus.engine.core.exceptions import Diverged
from paribus.engine.core.messages import is_first_process, say
from paribus.engine.device.world import pick_device
from paribus.engine.runs.run import STOP, Status
from paribus.engine.runs.shared_status import job_in
from paribus.engine.study.design import Design
from paribus.engine.study.keeping import keep_plan
from paribus.engine.study.listing import REPORT, listing
from paribus.engine.study.materials import corpus_options, open_corpus, read_pair_sets, read_tasks, with_demo_tasks
from paribus.engine.study.planning import Study, plan_study
from paribus.engine.study.pricing import StatedGpu
from paribus.engine.study.scheduler import admit, run_units, select_units
from paribus.engine.study.study_file import task_names
from paribus.engine.study.study_folder import Folder
from paribus.engine.train.job import deadline_from_now
from paribus.engine.train.stop import stop_requests, touched
from paribus.engine.watch.roster import PLAN


@dataclass(frozen=True)
class Options:
    data: Sequence[Path] = ()
    glue: Path | None = None
    tasks: Sequence[str] = ()
    only: Sequence[str] = ()
    dry_run: bool = False
    pairs: Sequence[Path] = ()
    plugins: Sequence[Path] = ()
    leaderboard: Path | None = None
    gpu: StatedGpu | None = None

    def command(self, design: Design, out: Path) -> str:
        """For a shell. It runs the whole study, so it leaves out `only`."""
        given: dict[str, Sequence[object]] = {
            "out": [out],
            "data": self.data,
            "glue": [self.glue],
            "tasks": [",".join(self.tasks)],
            "pairs": self.pairs,
            "plugin": self.plugins,
            "leaderboard": [self.leaderboard],
        }
        options = [word for key, values in given.items() for value in values if value for word in (f"--{key}", value)]
        words = ["paribus", "study", design.file.name, *options, *design.overrides]
        return f"cd {shlex.quote(str(Path.cwd()))} && {shlex.join(map(str, words))}"


def open_study(design: Design, folder: Folder, options: Options) -> Study:
    folder.choices()
    file = design.file
    wanted = corpus_options(file, design, options.data)
    glue = options.glue or (Path(file.glue) if file.glue else None)
    tasks = read_tasks(with_demo_tasks(task_names(options.tasks) if options.tasks else file.tasks, folder), glue)
    design.check_size(len(tasks))
    pairs = read_pair_sets(options.pairs or [Path(text) for text in file.pairs], tasks)
    corpora = {choice: open_corpus(each, choice, folder) for choice, each in wanted.items()}
    return plan_study(design, folder, corpora, tasks, pairs)


def _cannot_branch(optim: OptimSettings) -> bool:
    return optim.schedule == "wsd" and 0 < optim.warmup < 1


def run_study(design: Design, out: Path, options: Options, write_report: Callable[[Study], str]) -> Status:
    folder, deadline = Folder(out), deadline_from_now(design.base)
    is_asked = touched(out / STOP)
    patterns = [pattern for pattern in options.only if pattern != REPORT]
    if (patterns or not options.only) and not options.gpu:
        pick_device(design.base.runtime.device)  # it may refuse, and preparing a corpus takes hours
    study = open_study(design, folder, options)
    units = select_units(study, patterns) if options.only else study.units
    if design.lengths and any(_cannot_branch(model.settings.optim) for model in study.models):
        say("These runs cannot share their stable phase, since optim.warmup is a share of each. Give it in steps.")
    if options.dry_run:
        if is_first_process():
            print(listing(study, units, options.gpu))
        return "finished"

    def keep() -> None:
        """`tidy` goes by the plan, so neither a refused command nor a mere report may replace it."""
        if is_first_process():
            keep_plan(study, options.command(design, out))

    def work() -> Status:
        faults: list[str] = []
        if units:
            with stop_requests(deadline, is_asked) as should_stop:
                choices = admit(study, units)
                keep()
                outcome, faults = run_units(study, units, choices, should_stop)
            if outcome == "stopped":
                say("Stopped. Run the same command to go on.")
                return outcome
        if is_first_process() and (REPORT in options.only or not options.only):
            print(write_report(study))
        if faults:
            raise Diverged("\n  ".join(["The study is done, but for what needs these models:", *faults]))
        return "finished"

    folder.claim()
    if not units and not (out / PLAN).exists():
        keep()
    if not units or not is_first_process():
        return work()
    status: Status = "failed"

    def outcome() -> str:
        is_partial = status == "finished" and not all(unit.is_done() for unit in study.units if unit not in units)
        return "partial" if is_partial else status

    with job_in(out, folder.lock(), outcome, is_asked):
        return (status := work())
