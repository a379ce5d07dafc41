"""Exports of models that are not BERTs: the class that each gets, its README's code, and the way back."""

import json
import re
from dataclasses import replace

import pytest
import tokenizers
import torch
import transformers

import paribus
from paribus.data.tokenizer.tokenizer import Tokenizer
from paribus.engine.core.exceptions import UserError
from paribus.engine.model.classifier import Classifier, TaskHead
from paribus.engine.model.compute import Compute
from paribus.engine.model.huggingface.model_card import needs_its_snippet
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.model.pretrained import Pretrained
from paribus.engine.model.weights import member_of
from paribus.engine.runs.sources import open_model
from paribus.kernels import reference
from tests.support import models
from tests.support.corpus import VOCAB, WORDS
from tests.support.models import SHAPE

ROBERTA = replace(SHAPE, eps=1e-5, segments=1, separators=2, pooler="dropout_tanh")
SWITCHED = replace(SHAPE, norm="pre", position="rotary", mlp="geglu", bias=False, window=3)  # with BERT's segments
MODERN = replace(SWITCHED, layers=4, segments=0, theta=500.0, local_theta=50.0, pooling="mean", pooler="gelu_norm")
BY_TOKEN = replace(MODERN, pooling="token")
TEXTS = [f"{' '.join(WORDS[:20])} [MASK] {WORDS[30]}", "", WORDS[40]]
SECOND_TEXTS = [WORDS[50], " ".join(WORDS[60:70]), " ".join(WORDS[70:130])]  # the last is cut


def make_tokenizer(is_unigram=False, pad=1):
    tokens = VOCAB[1:]
    tokens.insert(pad, "[PAD]")
    if is_unigram:
        model = tokenizers.models.Unigram([(token, -1.0) for token in tokens], 0)
    else:
        model = tokenizers.models.WordLevel({token: id_ for id_, token in enumerate(tokens)}, "[UNK]")
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return Tokenizer(backend.to_str())


def make_source(shape, objective="mlm", texts=0, **options):
    """With `texts`, it is fine-tuned on examples of so many."""
    task = TaskHead("task", texts, ("a", "b", "c")) if texts else None
    weights = models.rough_weights(shape, objective)
    if task:
        torch.manual_seed(0)
        fresh = Classifier(shape, [objective], task, Compute(reference, torch.float32)).named_parameters()
        own = member_of(dict(fresh), 0)
        weights = {name: weights[name] if name in weights else 0.3 * torch.randn(own[name].shape) for name in own}
    return Pretrained("model", shape, objective, 48, 0.1, 0.2, weights, make_tokenizer(**options), task)


def exported(source, folder, **names):
    """The variables of the README's code, once the folder has given the whole model back."""
    write_huggingface([source], folder)
    again = open_model(str(folder))
    torch.testing.assert_close(again.weights, source.weights, rtol=0, atol=0)
    assert replace(again, name="model", weights=source.weights, tokenizer=source.tokenizer) == source
    names["folder"] = str(folder)
    exec(re.search(r"```python\n(.*)```", (folder / "README.md").read_text(), re.DOTALL)[1], names)
    return names


@pytest.mark.parametrize(
    ("shape", "objective", "options", "architecture"),
    [
        (ROBERTA, "mlm", {}, "RobertaForMaskedLM"),
        (ROBERTA, "mlm", {"is_unigram": True}, "XLMRobertaForMaskedLM"),
        (ROBERTA, "mlm", {"pad": 201}, "BertForMaskedLM"),
        (ROBERTA, "mntp", {}, "RobertaForMaskedLM"),
        (ROBERTA, "prefix", {}, "RobertaForMaskedLM"),
        (ROBERTA, "l2r", {}, "BertLMHeadModel"),
        (ROBERTA, "r2l", {}, "BertLMHeadModel"),
        (replace(SHAPE, pooling="mean", pooler="gelu_norm", theta=5.0), "mlm", {}, "BertForMaskedLM"),
        (MODERN, "mlm", {}, "ModernBertForMaskedLM"),
        (MODERN, "mntp", {}, "ModernBertForMaskedLM"),
        (MODERN, "prefix", {}, "ModernBertForMaskedLM"),
        (MODERN, "l2r", {}, "ModernBertDecoderForCausalLM"),
        (MODERN, "r2l", {}, "ModernBertDecoderForCausalLM"),
        (replace(MODERN, bias=True, window=None, global_every=2), "mlm", {}, "ModernBertForMaskedLM"),
        (SWITCHED, "mlm", {}, "ModernBertForMaskedLM"),
        (SWITCHED, "l2r", {}, "ModernBertDecoderForCausalLM"),
    ],
)
def test_the_readme_of_a_pretrained_model_gives_our_logits(shape, objective, options, architecture, tmp_path):
    names = exported(make_source(shape, objective, **options), tmp_path, text=TEXTS)
    assert type(names["model"]).__name__ == architecture
    model = paribus.load(tmp_path, device="cpu")
    for ours, theirs in zip(logits := model.logits(TEXTS), names["logits"], strict=True):
        rows = len(ours) - (objective == "l2r")  # whose export adds no [SEP]
        torch.testing.assert_close(ours[:rows], theirs[:rows], rtol=0, atol=1e-4)
    if objective == "mntp":
        assert names["filled"].tolist() == [logits[0][20].argmax()]
    if objective == "prefix":
        open_text = names["tokenizer"](TEXTS[0], return_tensors="pt")["input_ids"][:, :-1]
        torch.testing.assert_close(names["following"][0], names["model"](open_text).logits[0, -1], rtol=0, atol=1e-4)
    if objective == "l2r":
        prompts = names["prompts"]
        for row, tokens in enumerate(names["model"].generate(**prompts, max_new_tokens=4, eos_token_id=None)):
            text = " ".join(
                names["tokenizer"].convert_ids_to_tokens(tokens[(1 - prompts["attention_mask"][row]).sum() + 1 :])
            )
            assert model.logits([text])[0][-6:-2].argmax(1).tolist() == tokens[-4:].tolist()


@pytest.mark.parametrize(
    ("shape", "objective", "texts", "options", "architecture", "is_usual"),
    [
        (ROBERTA, "mlm", 2, {}, "Roberta", True),
        (ROBERTA, "electra", 2, {"is_unigram": True}, "XLMRoberta", True),
        (replace(ROBERTA, segments=2), "mlm", 2, {}, "Roberta", True),
        (ROBERTA, "l2r", 2, {}, "Bert", False),
        (replace(SHAPE, segments=1), "mlm", 2, {}, "Bert", True),
        (MODERN, "mlm", 2, {}, "ModernBert", True),
        (replace(BY_TOKEN, bias=True, segments=1, separators=2), "mlm", 2, {}, "ModernBert", True),
        (replace(MODERN, segments=2), "mlm", 1, {}, "ModernBert", True),
        (BY_TOKEN, "l2r", 2, {}, "ModernBertDecoder", True),
        (BY_TOKEN, "r2l", 2, {}, "ModernBertDecoder", False),
    ],
)
def test_a_fine_tuned_export_predicts_as_we_do(shape, objective, texts, options, architecture, is_usual, tmp_path):
    source, firsts = make_source(shape, objective, texts, **options), [TEXTS[0].replace("[MASK]", "."), *TEXTS[1:]]
    names = exported(source, tmp_path, text=firsts, second_text=SECOND_TEXTS)
    assert type(names["model"]).__name__ == f"{architecture}ForSequenceClassification"
    assert needs_its_snippet(source) != is_usual
    assert ("token_type_ids" in names["inputs"]) == (shape.segments == texts == 2)
    examples = list(zip(firsts, SECOND_TEXTS, strict=True)) if texts == 2 else firsts
    ours = paribus.load(tmp_path, device="cpu").predict(examples)
    torch.testing.assert_close(ours, names["logits"].softmax(1), rtol=0, atol=1e-5)


def test_an_electra_keeps_robertas_settings(tmp_path):
    names = exported(make_source(ROBERTA, "electra"), tmp_path, text=TEXTS)
    assert type(names["model"]).__name__ == "ElectraForPreTraining"


def test_only_a_shape_that_config_json_cannot_state_raises_the_version(tmp_path):
    for index, (shape, entry) in enumerate(
        [(each, {"version": 1}) for each in (SHAPE, ROBERTA, MODERN)]
        + [(SWITCHED, {"version": 2, "shape": {"segments": 2, "pooler": "tanh"}})]
    ):
        write_huggingface([make_source(shape)], tmp_path / str(index))
        config = json.loads((tmp_path / str(index) / "config.json").read_text())
        assert config["paribus"] == {"objective": "mlm", "seq_len": 48, "task": None} | entry


def test_segments_that_transformers_left_behind_or_trained_past(tmp_path):
    write_huggingface([make_source(SWITCHED)], tmp_path / "pretrained")
    (tmp_path / "pretrained" / "segments.safetensors").unlink()
    with pytest.raises(UserError, match=r"not tied.*segments\.safetensors, which is missing or stale"):
        open_model(str(tmp_path / "pretrained"))

    write_huggingface([make_source(replace(MODERN, segments=2), texts=1)], tmp_path / "tuned")
    twin = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "tuned")
    words = twin.get_input_embeddings().weight
    words.data = 2 * words.data
    twin.save_pretrained(tmp_path / "trained")
    (tmp_path / "trained" / "model.safetensors").replace(tmp_path / "tuned" / "model.safetensors")
    source = open_model(str(tmp_path / "tuned"))
    assert source.shape == MODERN
    assert torch.equal(source.weights["encoder.embedding.word"], words)


@pytest.mark.parametrize(
    ("shape", "objective", "texts", "reason"),
    [
        (
            replace(SHAPE, position="rotary"),
            "mlm",
            0,
            r"BERT, which does not take model.position=rotary \(it has learned\)\.",
        ),
        (
            replace(SHAPE, bias=False, window=4),
            "l2r",
            0,
            r"BERT.* model.bias=false \(it has true\), model.window=4",
        ),
        (replace(SHAPE, segments=0), "mlm", 0, "BERT.* model.segments=0"),
        (replace(MODERN, mlp="gelu"), "mlm", 0, r"ModernBERT, which does not take model.mlp=gelu \(it has geglu\)\."),
        (MODERN, "electra", 0, r"ModernBERT, which does not take objective=electra\."),
        (replace(ROBERTA, pooling="mean"), "mlm", 1, "BERT, which does not take model.pooling=mean"),
        (SWITCHED, "mlm", 1, r"ModernBERT, which does not take model.pooler=tanh \(it has gelu_norm\)\."),
        (replace(MODERN, segments=2), "mlm", 2, "ModernBERT.* model.segments=2 .*second text of a pair"),
        (MODERN, "l2r", 1, "ModernBERT decoder, which does not take model.pooling=mean"),
    ],
)
def test_what_has_no_class_is_refused_with_the_settings_in_the_way(shape, objective, texts, reason, tmp_path):
    with pytest.raises(UserError, match=f"Transformers has no class for model. The nearest family is {reason}"):
        write_huggingface([make_source(shape, objective, texts)], tmp_path / "export")
    assert not list(tmp_path.iterdir())
