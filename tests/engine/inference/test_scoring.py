import json
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from typer.testing import CliRunner

from paribus.data.loader.batches import Batch
from paribus.data.loader.objectives import OBJECTIVES
from paribus.data.tasks.minimal_pairs import read_pairs
from paribus.engine.cli import app
from paribus.engine.core.exceptions import UserError
from paribus.engine.inference.fp32 import MOST_TOKENS
from paribus.engine.inference.load import Model, load_model
from paribus.engine.inference.predictions import Stopped
from paribus.engine.inference.scoring import pair_margins, scorer_of, scoring_tokens
from paribus.engine.model import head
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.encoder import Encoder
from paribus.engine.model.inputs import to_device
from paribus.engine.model.pretrained import Pretrained
from tests.support.corpus import WORDS, make_documents
from tests.support.models import CPU, SHAPE, make_model, rough_weights

SENTENCES = [sentence for document in make_documents(4) for sentence in document][:8]
TEXTS = [*SENTENCES, "", WORDS[0], f"{WORDS[1]} unknown [MASK] {WORDS[2]}", SENTENCES[0]]
MODERN = replace(SHAPE, norm="pre", position="rotary", mlp="geglu", bias=False, window=2, segments=0)
SCORED_AS = {name: name for name in OBJECTIVES} | {
    "{l2r: 3, mntp: 1}": "mntp",
    "{prefix: 2, mlm: 1}": "prefix",
    "{r2l: 2, l2r: 1}": "r2l",
    "rare/mntp@3fa9c2d1e0ab": "mntp",
}


@pytest.fixture
def pretrained(corpus):
    def make(objective="mlm", shape=SHAPE):
        return Pretrained("model", shape, objective, 48, 0, 0, rough_weights(shape, objective), corpus.tokenizer)

    return make


@pytest.fixture
def pairs(tmp_path):
    def write(good=SENTENCES[:4], bad=SENTENCES[4:]):
        rows = [("good", "bad"), *zip(good, bad, strict=True)]
        (tmp_path / "pairs.tsv").write_text("".join(f"{one}\t{two}\n" for one, two in rows), encoding="utf-8")
        return read_pairs(tmp_path / "pairs.tsv")

    return write


@torch.no_grad()
def by_hand(model, kind, tokenizer, text):
    """One token at a time, from the definitions."""
    tokens, total = [tokenizer.cls, *tokenizer.encode([text])[0], tokenizer.sep], 0.0
    for at in range(2 if kind == "prefix" else 1, len(tokens) - 1):
        masked = [*tokens[:at], tokenizer.mask, *tokens[at + 1 :]]
        shown, row = {
            "mlm": (masked, at),
            "diffusion": (masked, at),
            "mntp": (masked, at - 1),
            "l2r": (tokens[:at], at - 1),
            "r2l": (masked, at + 1),
            "prefix": (tokens[:at], at - 1),
            "electra": (tokens, at),
        }[kind]
        inputs = to_device(replace(Batch.of([shown]), prefixes=np.array([2] * (kind == "prefix"), np.int32)), CPU)
        if kind == "electra":
            first, last = model.detector.transform, model.detector.logit
            hidden = F.gelu(F.linear(model.encoder(inputs)[row], first.weight, first.bias))
            total += (1 - F.linear(hidden, last.weight, last.bias).sigmoid()).log().item()
        else:
            total += model.logits(inputs)[row].log_softmax(0)[tokens[at]].item()
    return total


@pytest.mark.parametrize(("objective", "shape"), [*((name, SHAPE) for name in SCORED_AS), ("mlm", MODERN)])
def test_each_objective_scores_as_a_plain_loop_does(objective, shape, pretrained, monkeypatch):
    monkeypatch.setitem(MOST_TOKENS, "cpu", 50)  # so that the copies of a text lie in several batches
    monkeypatch.setattr(head, "_BLOCK", 64)
    source, kind = pretrained(objective, shape), SCORED_AS[objective]
    model = make_model(kind, shape=shape).eval()
    expected = [by_hand(model, kind, source.tokenizer, text) for text in TEXTS]
    assert Model([source], CPU).score(TEXTS) == pytest.approx(expected, abs=1e-4)
    assert scorer_of(objective) == scorer_of(kind)


def test_the_head_agrees_with_its_logits_in_triton(monkeypatch):
    monkeypatch.setattr(head, "_BLOCK", 128)
    own = make_model("mlm", "triton").head
    hidden, ids = torch.randn(3, SHAPE.hidden).to(own.bias), torch.tensor([0, 128, 201]).to(own.bias.device).int()
    expected = own.logits(hidden).log_softmax(1)[range(3), ids]
    torch.testing.assert_close(own.log_probabilities(hidden, ids), expected)


def test_a_public_bert_scores_as_in_transformers():
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    name, texts = "google/bert_uncased_L-2_H-128_A-2", ["Karla can't help herself.", "Unhelpfully, ☃ help themself"]
    theirs, tokenizer, expected = AutoModelForMaskedLM.from_pretrained(name), AutoTokenizer.from_pretrained(name), []
    for text in texts:
        ids = torch.tensor(tokenizer(text)["input_ids"])
        is_hidden = torch.eye(len(ids), dtype=torch.bool)[1:-1]
        logits = theirs(torch.where(is_hidden, tokenizer.mask_token_id, ids)).logits[is_hidden]
        expected.append(-F.cross_entropy(logits, ids[1:-1], reduction="sum").item())
    assert load_model(name, "cpu").score(texts) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("objective", "passes"), [("mlm", lambda length: length - 2), ("l2r", lambda length: 1)])
def test_equal_tokens_are_scored_once_in_bounded_batches(objective, passes, pretrained, pairs, monkeypatch):
    monkeypatch.setitem(MOST_TOKENS, "cpu", 40)
    source, seen, forward = pretrained(objective), [], Encoder.forward

    def spy(self, inputs, rows):
        seen.append(len(inputs.tokens))
        assert len(rows.indices) == len(inputs.targets)
        return forward(self, inputs, rows) + 1e-3 * len(seen)  # as if each batch rounded in its own way

    monkeypatch.setattr(Encoder, "forward", spy)
    same = pairs(SENTENCES, [sentence.upper() for sentence in SENTENCES])
    assert pair_margins(source, same, CPU).tolist() == [0] * len(SENTENCES)
    lengths = [len(ids) + 2 for ids in source.tokenizer.encode(list(set(SENTENCES)))]
    assert sum(seen) == scoring_tokens(objective, source.tokenizer, same) == sum(n * passes(n) for n in lengths)
    assert 20 < max(seen) <= 40


def test_a_stop_is_met_between_batches(pretrained, pairs, monkeypatch):
    monkeypatch.setitem(MOST_TOKENS, "cpu", 40)
    asked = count()
    with pytest.raises(Stopped):
        pair_margins(pretrained(), pairs(), CPU, lambda: next(asked) == 2)
    assert next(asked) == 3


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_sentence_with_no_scored_token_brings_a_warning(objective, pretrained, pairs, capsys):
    short = pairs([SENTENCES[0], SENTENCES[1], WORDS[0]], [SENTENCES[2], WORDS[1], SENTENCES[3]])
    pair_margins(pretrained(objective), short, CPU)
    said = capsys.readouterr().err
    if objective == "prefix":
        assert "pairs.tsv, line 3: a sentence is too short" in said
        assert said.endswith("such pairs: 2 of 3.\n")
    else:
        assert not said


def test_what_cannot_be_scored_is_named(pretrained, pairs):
    source, longest = pretrained(), " ".join(WORDS[: SHAPE.positions - 2])
    assert pair_margins(source, pairs([longest], [WORDS[0]]), CPU) < 0
    with pytest.raises(UserError, match=r"pairs\.tsv, line 3: the bad sentence has 81 tokens, and the model takes 80"):
        pair_margins(source, pairs(["a", "b"], ["c", f"{longest}."]), CPU)
    with pytest.raises(UserError, match="line 2: the tokenizer finds no token in the good sentence"):
        pair_margins(source, pairs(["\u200b"], ["c"]), CPU)

    body = {name: weight for name, weight in source.weights.items() if name.startswith("encoder.")}
    for changes, message in [
        ({"weights": body}, "no language-model head"),
        ({"weights": body, "objective": "electra"}, "no discriminator's head"),
        ({"task": TaskHead("task", 1, ("no", "yes"))}, "is fine-tuned"),
        ({"weights": source.weights | {"head.norm.bias": torch.full([SHAPE.hidden], torch.nan)}}, "not finite"),
    ]:
        with pytest.raises(UserError, match=message):
            pair_margins(replace(source, **changes), pairs(), CPU)

    model = Model([source], CPU)
    assert model.score([]) == []
    with pytest.raises(UserError, match="Text 1 has 81 tokens"):
        model.score(["a", f"{longest}."])
    with pytest.raises(TypeError, match="not one string"):
        model.score("a")
    with pytest.raises(UserError, match="no language-model head"):
        Model([replace(source, weights=body)], CPU).score(["a"])


def test_the_command_reports_what_score_gives(sources, tmp_path):
    def run(*options):
        return CliRunner().invoke(app, ["evaluate", str(sources / "r2l"), *map(str, options)])

    scores = dict(zip(SENTENCES, load_model(str(sources / "r2l"), "cpu").score(SENTENCES), strict=True))
    worst, *_, second, best = sorted(scores, key=scores.get)
    rows = f"{best},{worst},\x1b[2Jred\n{best},{second},\x1b[2Jred\n{worst},{best},plain\n{best},{best},plain\n"
    (tmp_path / "a.csv").write_text(f"good,bad,phenomenon\n{rows}")
    (tmp_path / "b.csv").write_text(f"good,bad\n{second},{worst}\n")
    assert json.loads(run("--pairs", tmp_path, "--json").stdout) == {
        "objective": "r2l",
        "scorer": "right-to-left log-probability",
        "accuracy": 81.25,
        "pairs": 5,
        "files": 2,
        "ties": 1,
        "phenomena": {"\x1b[2Jred": 100, "plain": 25},
        "paradigms": {"a": 62.5, "b": 100},
    }
    shown = run("--pairs", tmp_path).stdout
    assert "r2l accuracy 81.2 on 5 pairs in 2 files, with 1 tie" in shown
    assert "The scorer is the right-to-left log-probability" in shown
    assert ["[2Jred", "100.0"] in map(str.split, shown.splitlines())

    for options in ([], ["--pairs", tmp_path, "--data", tmp_path]):
        assert "Give either --data" in str(run(*options).exception)
    assert "are for --data" in str(run("--pairs", tmp_path, "--seq-len", 8).exception)
