"""Models with labels on words, to Transformers and back."""

import json
from dataclasses import replace

import pytest
import torch
import transformers

import paribus
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.core.exceptions import UserError
from paribus.engine.model.classifier import TaskHead
from paribus.engine.model.huggingface.model_card import needs_its_snippet
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.runs.sources import open_model
from tests.data.support import write_gpt2_files
from tests.engine.model.test_family_exports import MODERN, ROBERTA, SWITCHED, exported, make_source
from tests.support import models
from tests.support.corpus import WORDS, write_vocab
from tests.support.models import SHAPE

SENTENCES = [["babu", "debu fibu gobu", "Unknown", "kubu"], ["badu babu"]]  # some words have several tokens


def make_tagger(shape, objective="mlm", **options):
    source, head = make_source(shape, objective, 1, **options), TaskHead("task", 1, ("a", "b", "c"), level="word")
    weights = {name: x for name, x in source.weights.items() if head.has_pooler(shape) or "pooler" not in name}
    return replace(source, task=head, weights=weights)


def assert_predicts_as_its_readme(source, folder):
    names = exported(source, folder, sentences=SENTENCES)
    for ours, theirs in zip(paribus.load(folder, device="cpu").predict(SENTENCES), names["by_word"], strict=True):
        logits = torch.stack([theirs[word] for word in range(len(ours))])
        torch.testing.assert_close(ours, logits.softmax(1), rtol=0, atol=1e-5)
    return names["model"]


@pytest.mark.parametrize(
    ("shape", "objective", "options", "architecture"),
    [
        (replace(SHAPE, pooling="mean"), "electra", {}, "BertForToken"),
        (SHAPE, "l2r", {}, "BertForToken"),
        (SHAPE, "r2l", {}, "BertForToken"),
        (ROBERTA, "mlm", {"is_unigram": True}, "XLMRobertaForToken"),
        (MODERN, "mlm", {}, "ModernBertForToken"),
        (MODERN, "l2r", {}, "ModernBertDecoderForSequence"),
        (MODERN, "r2l", {}, "ModernBertDecoderForSequence"),
    ],
)
def test_an_export_predicts_as_we_do(shape, objective, options, architecture, tmp_path):
    source = make_tagger(shape, objective, **options)
    model = assert_predicts_as_its_readme(source, tmp_path)
    assert (type(model).__name__, model.config.paribus["version"]) == (f"{architecture}Classification", 3)
    assert needs_its_snippet(source) == (objective in ("l2r", "r2l"))


@pytest.mark.parametrize("shape", [ROBERTA, SHAPE], ids=["roberta", "bert"])
def test_an_exported_byte_level_tokenizer_puts_a_space_before_each_word(shape, tmp_path):
    write_gpt2_files(tmp_path)
    source = replace(make_tagger(replace(shape, vocabulary=305, positions=320)), tokenizer=Tokenizer.load(tmp_path))
    model = assert_predicts_as_its_readme(source, tmp_path / "export")
    assert type(model).__name__.startswith("Roberta" if shape == ROBERTA else "Bert")


@pytest.mark.parametrize("shape", [SWITCHED, replace(SHAPE, pooler="gelu_norm")], ids=["modern", "bert"])
def test_a_head_that_the_familys_class_lacks_is_refused(shape, tmp_path):
    with pytest.raises(UserError, match=r"does not take model\.pooler"):
        write_huggingface([make_tagger(shape)], tmp_path)


def save_twin(folder, model_type):
    twin = models.family_twin(model_type, "TokenClassification", id2label={0: "O", 1: "B-x", 2: "I-x"}).eval()
    twin.save_pretrained(folder)
    write_vocab(folder / "vocab.txt")
    return twin


@pytest.mark.parametrize("model_type", ["bert", "roberta", "modernbert"])
def test_another_trainers_model_brings_its_labels(model_type, tmp_path):
    twin, model = save_twin(tmp_path, model_type), paribus.load(tmp_path, device="cpu")
    (ours,) = model.predict([[WORDS[0], f"{WORDS[1]}.", WORDS[2]]])
    theirs = twin(torch.tensor([[2, 6, 7, 5, 8, 3]])).logits[0, [1, 2, 4]].softmax(1)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)
    assert model.labels == ("O", "B-x", "I-x")


@pytest.mark.parametrize(
    "changes",
    [{"id2label": {"0": "O", "1": "X"}}, {"id2label": {"1": "O"}}, {"is_decoder": True}, {"architectures": None}],
)
def test_a_head_that_cannot_be_told_leaves_an_encoder(changes, tmp_path):
    transformers.BertForTokenClassification(models.transformers_config(num_labels=3)).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tmp_path / "config.json").read_text()) | changes))
    assert open_model(str(tmp_path)).task is None
