"""RoBERTa, XLM-R and ModernBERT from Transformers: what we compute and train, and what we refuse to read."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from paribus.data.loader.batches import TrainingBatches
from paribus.engine.config.recipe import load_settings
from paribus.engine.core.exceptions import UserError
from paribus.engine.model.huggingface.families import FAMILIES
from paribus.engine.model.inputs import to_device
from paribus.engine.runs.sources import open_model
from paribus.engine.train.pretraining import pretrain
from tests.data.support import write_gpt2_files
from tests.support import models
from tests.support.ops import assert_near
from tests.support.runs import lines, overrides, weights

pytestmark = pytest.mark.slow

BIASES = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
GLOBAL, LOCAL = "full_attention", "sliding_attention"
TWINS = {
    "roberta": ("roberta", "MaskedLM", {}),
    "causal roberta": ("roberta", "CausalLM", {"is_decoder": True}),
    "xlm-r": ("xlm-roberta", "MaskedLM", {}),
    "modernbert": ("modernbert", "MaskedLM", {}),
    "with biases": ("modernbert", "MaskedLM", BIASES | {"global_attn_every_n_layers": 2}),
    "decoder": ("modernbert-decoder", "CausalLM", {"local_rope_theta": 500.0}),  # Transformers 4 has only one theta
}


def saved_twin(case, folder):
    model_type, head, changes = TWINS[case]
    (twin := models.family_twin(model_type, head, **changes)).save_pretrained(folder)
    return twin, open_model(str(folder))


def in_our_names(twin, source, tensors):
    """RoBERTa's first two positions are not a text's."""
    ours = models.in_our_names(tensors, source.weights, FAMILIES[twin.config.model_type].names, source.shape.layers)
    return {name: x[2:] if name.endswith("position") else x for name, x in ours.items()}


def edit_config(folder, without=(), **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if k not in without} | changes))


@pytest.fixture
def modern(tmp_path):
    models.family_twin("modernbert").save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("case", TWINS)
def test_logits_loss_and_every_gradient_match_transformers(case, tmp_path):
    twin, source = saved_twin(case, tmp_path)
    model = models.make_model(source.objective, shape=source.shape, weights=source.weights)
    batch = models.random_batch(source.objective)
    loss, grads = models.backward(model, batch)

    inputs = models.padded_for(twin, source.objective, batch)
    expected = twin(**inputs)
    expected.loss.backward()
    logits = model.logits(to_device(batch, models.CPU))
    torch.testing.assert_close(logits, expected.logits[inputs["attention_mask"]], rtol=0, atol=1e-4)
    assert loss == pytest.approx(expected.loss.item(), rel=1e-5)
    theirs = {name: parameter.grad for name, parameter in twin.named_parameters(remove_duplicate=False)}
    assert grads.keys() == source.weights.keys()
    for name, grad in in_our_names(twin, source, theirs).items():
        assert_near(grads[name], grad, 1e-4, name)


@pytest.mark.parametrize("case", ["roberta", "xlm-r", "modernbert", "decoder"])
def test_ten_steps_follow_transformers(case, corpus, tmp_path):
    twin, source = saved_twin(case, tmp_path / "twin")
    given = overrides(init=tmp_path / "twin", objective=source.objective, train__steps=10, optim__lr=1e-3)
    settings = load_settings("bert-tiny", [*given, "model.dropout=0", "model.attention_dropout=0"])
    pretrain(settings, corpus.path, tmp_path / "run")

    optimizer, schedule = models.transformers_optimizer(twin, 1e-3, 2, 10)
    sequences, sizes = corpus.sequences("train", 48), {"batch_size": 7, "micro_batch_size": 7}
    batches = TrainingBatches(sequences, corpus.tokenizer, source.objective, seed=0, **sizes)
    for step, line in zip(range(10), lines(tmp_path / "run"), strict=True):
        loss = twin(**models.padded_for(twin, source.objective, *batches[step].micro_batches)).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
        assert (line["loss"], line["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-4)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    ours = weights(tmp_path / "run")
    for name, expected in in_our_names(twin, source, twin.state_dict()).items():
        assert_near(ours[name], expected, 2e-3, name)


def test_old_and_new_keys_give_the_same_shape(modern):
    old = {"global_attn_every_n_layers": 2, "global_rope_theta": 700.0, "local_rope_theta": 70.0}
    thetas = {GLOBAL: {"rope_type": "default", "rope_theta": 700.0}, LOCAL: {"rope_theta": 70.0}}
    new = {"layer_types": [GLOBAL, LOCAL] * 2, "rope_parameters": thetas}
    for keys in (old, new):
        edit_config(modern, without=old | new, classifier_pooling="mean", mlp_dropout=0.2, **keys)
        shape = (source := open_model(str(modern))).shape
        assert (shape.window, shape.global_every, shape.theta, shape.local_theta) == (4, 2, 700, 70)
        assert (shape.pooling, shape.pooler, source.dropout, source.attention_dropout) == ("mean", "gelu_norm", 0.2, 0)


def test_a_decoders_window_is_read_as_transformers_4_saves_it(tmp_path):
    saved_twin("decoder", tmp_path)
    edit_config(tmp_path, without=["local_attention"], sliding_window=6)
    assert open_model(str(tmp_path)).shape.window == 5


@pytest.mark.parametrize(
    ("model_type", "head", "kept"),
    [
        ("roberta", "", {}),  # whose own pooler no task reads
        ("roberta", "SequenceClassification", {"pooler.weight": "classifier.dense.weight"}),
        ("modernbert", "", {}),
        ("modernbert", "SequenceClassification", {"pooler_norm.weight": "head.norm.weight"}),
    ],
)
def test_bare_wrapped_and_fine_tuned_models_give_an_encoder_and_their_pooler(model_type, head, kept, tmp_path):
    models.family_twin(model_type, head).save_pretrained(tmp_path)
    tensors = {name: x.clone() for name, x in load_file(tmp_path / "model.safetensors").items()}
    save_file({f"model._orig_mod.{name}": x for name, x in tensors.items()}, tmp_path / "model.safetensors")
    ours = open_model(str(tmp_path)).weights
    assert all(name.startswith(("encoder.", "pooler") if kept else "encoder.") for name in ours)
    assert all(torch.equal(ours[name], tensors[theirs]) for name, theirs in kept.items())


def test_a_roberta_may_have_only_its_vocabulary_and_merges(tmp_path):
    models.family_twin("roberta", vocab_size=305).save_pretrained(tmp_path)
    original = write_gpt2_files(tmp_path)
    assert open_model(str(tmp_path)).tokenizer.encode(["Babu badu"]) == [original.encode("Babu badu").ids]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"hidden_activation": "silu"}, "hidden_activation is 'silu'"),
        ({"classifier_activation": "relu"}, "classifier_activation is 'relu'"),
        ({"mlp_bias": True}, "it has mlp_bias, and no bias in its other layers"),
        ({"decoder_bias": False}, "decoder_bias"),
        ({"is_causal": True}, "is_causal is true"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "rotary positions are scaled"),
        ({"rope_parameters": {GLOBAL: {"rope_type": "yarn"}}}, "rotary positions are scaled"),
        ({"layer_types": [LOCAL, GLOBAL] * 2}, "layer_types"),
        ({"layer_types": [GLOBAL, LOCAL]}, "layer_types"),
        ({"local_attention": 1}, "leaves a token no neighbour"),
        ({"num_attention_heads": 32}, "odd number of features"),
        ({"classifier_pooling": "max"}, "classifier_pooling"),
        ({"num_hidden_layers": 3, "layer_types": None}, r"does not account for, such as model\.layers\.3"),
        (BIASES, r"not a whole ModernBERT: its weights lack model\.embeddings\.norm\.bias"),
        ({"paribus": {"objective": "mlm", "seq_len": 9, "shape": {"global_every": 2}}}, "contradicts"),
        ({"model_type": "roberta", "pad_token_id": 78}, "leaves none for a text"),
    ],
)
def test_configs_that_we_do_not_compute_are_refused_with_the_cause(changes, reason, modern):
    edit_config(modern, **changes)
    with pytest.raises(UserError, match=reason):
        open_model(str(modern))


@pytest.mark.parametrize("model_type", ["roberta", "modernbert"])
def test_an_untied_decoder_is_refused(model_type, tmp_path):
    models.family_twin(model_type, tie_word_embeddings=False).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"decoder is not tied to its embeddings\.$"):
        open_model(str(tmp_path))
