import pytest

from paribus.data.io.errors import DataError
from paribus.engine.config.other_names import OTHER_NAMES
from paribus.engine.config.recipe import BUILT_IN, load_settings
from paribus.engine.config.settings import FIELDS, Settings
from paribus.engine.core.exceptions import UserError


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, encoding="utf-8"):
        (tmp_path / "recipe.yaml").write_bytes(text.encode(encoding))
        return load_settings(str(tmp_path / "recipe.yaml"), overrides)

    return load


def test_built_in_recipes():
    assert set(BUILT_IN) == {
        "bert-tiny",
        "bert-base",
        "bert-base-200k",
        "bert-large",
        "roberta-base",
        "modernbert-base",
    }
    assert load_settings("bert-base") == Settings()
    assert load_settings("bert-base-200k") == load_settings("bert-base", ["train.steps=200000"])
    sizes = [load_settings(name).model for name in ("bert-tiny", "bert-large")]
    assert [(size.layers, size.hidden, size.heads) for size in sizes] == [(2, 128, 2), (24, 1024, 16)]


def test_numbers_work_in_files_lists_and_overrides(load):
    settings = load("optim:\n  lr: 3e-4\n  betas: [9e-1, 98e-2]\ntrain.steps: 2e5\nseed: 010", "optim.eps=1e-8")
    assert (settings.optim.lr, settings.optim.betas, settings.optim.eps) == (3e-4, (0.9, 0.98), 1e-8)
    assert (settings.train.steps, settings.seed) == (200_000, 10)
    assert load("seed: 1", "optim.betas=[8e-1,0.5]", "train.steps=10_000").optim.betas == (0.8, 0.5)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(load, encoding):
    assert load("# café\r\nobjective: r2l\r\nruntime:\r\n", encoding=encoding).objective == "r2l"


def test_a_comment_may_be_in_any_code_page(load):
    assert load("# Справа налево\nobjective: r2l", encoding="cp1251").objective == "r2l"


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("0.5", 0.5), ("30m", 1800), ("1.5h", 5400), ("01:30:05", 5405)]
)
def test_time_limits(load, text, seconds):
    assert load(f"runtime: {{time_limit: {text}}}").runtime.time_limit == seconds


def test_a_section_may_be_opened_twice(load):
    train = load("train: {steps: 3}\nseed: 1\ntrain: {seq_len: 9}").train
    assert (train.steps, train.seq_len) == (3, 9)


def test_steps_and_epochs_replace_each_other(load):
    assert load("train: {epochs: 2}", "train.steps=5").train.epochs is None
    assert load("train: {steps: 5}", "train.epochs=2").train.epochs == 2


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("seed: 1", ["optim.lrr=1"], "'optim.lrr' in the command line is not a .* nearest is optim.lr"),
        ("seed: 1", ["batch_size=1"], "nearest is train.batch_size"),
        ("train:\n  step: 3", [], "'train.step' in .*line 2 .* nearest is train.steps"),
        ("optim: {learning_rate: 1}", [], "nearest is optim.lr"),
        ("seed: 1", ["learning-rate=1"], "nearest is optim.lr"),
        ("seed: 1", ["optim.learnig_rate=1"], "nearest is optim.lr"),
        ("seed: 1", ["per_device_train_batch_size=1"], "nearest is train.batch_size"),
        ("seed: 1", ["model.num_attention_heads=1"], "nearest is model.heads"),
        ("seed: 1", ["optim_eps=1"], "nearest is optim.eps"),
        ("optimizer: {lr: 1}", [], "nearest is optim.name"),
        (
            "optim: {momentum: 1}",
            [],
            "known key. The keys under optim are name, lr, warmup, schedule, cooldown, betas, eps, weight_decay",
        ),
        ("wandb.project: a", [], "are objective, earlier_phases, seed, init, model, mask, train, optim, runtime"),
        ("seed: 1", ["optim.lr"], "Write KEY=VALUE"),
        ("seed: 1", ["optim.lr=fast"], "optim.lr=fast in the command line is not valid: it should be a valid number"),
        ("seed: 1", ["optim.lr=nan"], "finite"),
        ("seed: 1", ["optim.betas=0.9"], "two numbers"),
        ("seed: 1", ["optim.warmup=2.5"], "neither whole steps nor a fraction"),
        ("seed: 1", ["train.precision=fp8"], "'fp32', 'fp16' or 'bf16', or it should be 'auto'"),
        ("seed: 1", ["train.steps=-1"], "greater than or equal to 0"),
        ("seed: 1", ["train.steps=1.5"], "valid integer"),
        ("seed: 1", ["model.dropout=1"], "less than 1"),
        ("seed: 1", ["model.heads=7"], "model.hidden=768 is not a multiple of model.heads=7"),
        ("seed: 1", ["runtime.time_limit=soon"], "such as 30m"),
        ("seed: 1", ["train.steps=3", "train.epochs=1"], "both set"),
        ("init: some/bert", ["model.layers=3"], "gives the model's shape"),
        ("objective: clm", [], "line 1 is not valid: it should name one of mlm, l2r, r2l"),
        ("seed: 1\nseed: 2", [], "set twice"),
        ("seed: [[1]]", [], "line 1 is not valid: it should be a valid integer"),
        ("seed: {a: 1}", [], "seed={...} in .*line 1 is not valid"),
        ("train: {steps: 1}\ntrain.steps: 2", [], "train.steps is set twice: in .*line 1 and in .*line 2"),
        ("train: 3", [], "expected `key: value`"),
        ("- a", [], "expected `key: value`"),
        ("a: [", [], "is not YAML"),
        ("", [], "is empty"),
        ("[" * 5000, [], "nested too deeply"),
        ("a: &a [*a]", [], "nested too deeply"),
        ("#" * 2**21, [], "larger than"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_mistakes_name_their_cause(load, text, overrides, message):
    with pytest.raises((DataError, UserError), match=message):
        load(text, *overrides)


def test_an_unknown_recipe_lists_the_known_ones():
    with pytest.raises(UserError, match=r"neither a file nor one of .*bert-tiny"):
        load_settings("bert-small")


def test_a_choice_may_be_in_any_letter_case_but_a_path_keeps_its_own(load):
    settings = load("objective: L2R\ninit: Runs/MLM", "optim.name=LAMB", "train.precision=BF16", "runtime.graphs=Auto")
    assert (settings.objective, settings.init, settings.optim.name) == ("l2r", "Runs/MLM", "lamb")
    assert (settings.train.precision, settings.runtime.graphs) == ("bf16", "auto")


def test_the_names_of_other_trainers_stand_for_settings():
    assert set(OTHER_NAMES.values()) <= set(FIELDS)
