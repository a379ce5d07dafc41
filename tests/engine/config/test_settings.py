import subprocess
import sys
from pathlib import Path

from paribus.engine.config import settings
from paribus.engine.config.settings import ROLES, Settings, defining
from tests.engine.config.settings_page import COMMAND, PAGE, rewritten
from tests.support.runs import ROOT

# Settings as a later release might have them, in place before any other module reads them.
LATER_RELEASE = """
import importlib.util, sys, pytest
spec = importlib.util.spec_from_file_location("paribus.engine.config.settings", sys.argv[1])
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
assert module.Settings().optim.added == 0.5 and module.Settings().runtime.added == 2
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[2:]]))
"""


def test_the_page_is_up_to_date():
    page = PAGE.read_text(encoding="utf-8")
    assert page == rewritten(page), f"docs/settings.md is stale. Rewrite it with `{COMMAND}`."


def test_runtime_holds_all_that_decides_no_result():
    """A launch records only that section, and the audit reads from there what changes rounding."""
    assert [key for key, role in ROLES.items() if (role.changes == "results") == key.startswith("runtime.")] == []


def test_no_default_has_changed():
    """A unit's name leaves defaults out, so with another default, old work would pass for other settings."""
    released = {"objective": "mlm", "seed": 0, "init": None}
    released |= {"model.layers": 12, "model.hidden": 768, "model.heads": 12, "model.intermediate": None}
    released |= {"model.positions": 512, "model.dropout": 0.1, "model.attention_dropout": 0.1, "model.combine": None}
    released |= {"train.steps": 10**6, "train.epochs": None, "train.batch_size": 256, "train.seq_len": 512}
    released |= {"train.precision": "auto", "train.attention": "auto", "train.share": 1, "train.max_rows": None}
    released |= {"optim.name": "adamw", "optim.lr": 1e-4, "optim.warmup": 10_000, "optim.betas": (0.9, 0.999)}
    released |= {"optim.eps": 1e-6, "optim.weight_decay": 0.01, "optim.clip": 1}
    assert {key: defining(Settings())[key] for key in released} == released


def test_a_new_setting_renames_no_unit_stops_no_run_and_confounds_nothing(tmp_path):
    source = Path(settings.__file__).read_text(encoding="utf-8")
    added = {"OptimSettings": "added: float = 0.5", "RuntimeSettings": 'added: Annotated[int, Role("rounding")] = 2'}
    for section, field in added.items():
        source = source.replace(f"class {section}(Section):\n", f"class {section}(Section):\n    {field}\n")
    (tmp_path / "later.py").write_text(source, encoding="utf-8")
    tests = [
        "tests/releases",
        "tests/engine/study/test_design.py::test_units_keep_the_names_that_they_were_released_with",
        "tests/engine/audit/test_verdicts.py::test_a_run_of_the_first_release_differs_from_one_of_today_in_its_numerics_alone",
    ]
    command = sys.executable, "-c", LATER_RELEASE, tmp_path / "later.py", "--basetemp", tmp_path / "tests", *tests
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
