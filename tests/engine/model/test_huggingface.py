import json
import os
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch.torch_version import TorchVersion

import paribus
from paribus.data.io.errors import DataError
from paribus.engine.core.exceptions import TrainingError, UserError
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.runs.sources import open_model
from tests.support import models
from tests.support.corpus import VOCAB, make_corpus, write_vocab
from tests.support.network import is_offline
from tests.support.runs import column, run_here, weights

TEXTS = ["Babu badu bafu. Debu [MASK] balu.", "", "debu"]


@pytest.fixture
def folder(tmp_path):
    """A BERT as Transformers saves it."""
    models.transformers_twin("mlm", models.rough_weights()).save_pretrained(tmp_path / "bert")
    write_vocab(tmp_path / "bert" / "vocab.txt")
    return tmp_path / "bert"


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def edit_weights(folder, edit):
    save_file({k: v.clone() for k, v in edit(load_file(folder / "model.safetensors")).items()}, folder / "edited")
    (folder / "edited").replace(folder / "model.safetensors")


def assert_rough_weights(folder, dtype=torch.float32):
    expected = {name: weight.to(dtype).float() for name, weight in models.rough_weights().items()}
    torch.testing.assert_close(open_model(str(folder)).weights, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google/bert_uncased_L-2_H-128_A-2"])
def test_published_models_match_transformers(name):
    texts = ["The capital of France is [MASK].", "Ünïcode, and a longer text. " * 20, ""]
    offline = {"local_files_only": is_offline()}
    model, tokenizer = paribus.load(name), transformers.AutoTokenizer.from_pretrained(name, **offline)
    twin = transformers.BertForMaskedLM.from_pretrained(name, **offline).eval()
    for text, logits, hidden in zip(texts, model.logits(texts), model.encode(texts), strict=True):
        with torch.no_grad():
            expected = twin(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
        torch.testing.assert_close(logits.cpu(), expected.logits[0], rtol=0, atol=1e-3)
        torch.testing.assert_close(hidden.cpu(), expected.hidden_states[-1][0], rtol=0, atol=1e-3)


@pytest.mark.parametrize("objective", models.OBJECTIVES)
def test_an_exports_own_instructions_reproduce_the_run(objective, corpus, tmp_path):
    run_here(corpus, tmp_path / "run", objective=objective)
    write_huggingface([open_model(str(tmp_path / "run"))], tmp_path / "export")
    snippet = re.search(r"```python\n(.*)```", (tmp_path / "export" / "README.md").read_text(), re.DOTALL)[1]

    ours, reopened = paribus.load(tmp_path / "run", device="cpu"), paribus.load(tmp_path / "export", device="cpu")
    assert reopened.objective == objective
    for text in (TEXTS[0], TEXTS):
        names = {"folder": str(tmp_path / "export"), "text": text}
        exec(snippet, names)
        for logits, theirs, again in zip(ours.logits(TEXTS), names["logits"], reopened.logits(TEXTS), strict=False):
            rows = len(logits) - (objective == "l2r")  # whose export adds no [SEP]
            torch.testing.assert_close(logits[:rows], theirs[:rows], rtol=0, atol=1e-5)
            assert torch.equal(logits, again)
    assert len(names["logits"]) == len(TEXTS)
    assert len(names["tokenizer"]("babu " * 300, truncation=True)["input_ids"]) == 48
    assert type(names["model"]).__name__ == ("BertForMaskedLM" if objective == "mlm" else "BertLMHeadModel")


def test_a_left_to_right_export_goes_on_from_its_prompt(folder, tmp_path):
    edit_config(folder, is_decoder=True)
    write_huggingface([open_model(str(folder))], tmp_path / "export")
    ours, prompts = paribus.load(folder, device="cpu"), ["babu badu bafu bagu", "debu"]
    expected = prompts
    for _ in range(8):
        following = [VOCAB[logits[-2].argmax()] for logits in ours.logits(expected)]
        expected = [f"{text} {word}" for text, word in zip(expected, following, strict=True)]

    names = {"folder": str(tmp_path / "export"), "text": prompts}
    exec(re.search(r"```python\n(.*)```", (tmp_path / "export" / "README.md").read_text(), re.DOTALL)[1], names)
    assert names["continued"] == expected
    generate = transformers.pipeline("text-generation", str(tmp_path / "export"), device="cpu")
    (result,) = generate(prompts[0], do_sample=False, return_full_text=False)
    assert f"{prompts[0]} {result['generated_text'].strip()}".startswith(expected[0])


def test_an_export_stays_the_same_model_whatever_its_other_files_say(sources, corpus, tmp_path, capsys):
    model = open_model(str(sources / "l2r"))
    write_huggingface([model], tmp_path)
    corpus.tokenizer.save(tmp_path)  # as the first release wrote it
    (tmp_path / "generation_config.json").unlink()
    write_huggingface([model], tmp_path)
    assert "would get another generation_config.json, tokenizer.json, tokenizer_config.json" in capsys.readouterr().err
    for other in (
        replace(model, objective="r2l"),
        replace(model, weights={k: v + 1 for k, v in model.weights.items()}),
    ):
        with pytest.raises(UserError, match="is not an export of"):
            write_huggingface([other], tmp_path)


def test_exporting_again_names_a_temporary_folder_that_is_full(sources, tmp_path, monkeypatch):
    def no_room(*_, **__):
        raise SafetensorError("No space left on device")

    model = [open_model(str(sources / "l2r"))]
    write_huggingface(model, tmp_path / "export")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("paribus.engine.model.huggingface.write.save_file", no_room)
    with pytest.raises(TrainingError, match=f"Cannot write {tmp_path}/tmp.*: No space left"):
        write_huggingface(model, tmp_path / "export")
    assert list(tmp_path.iterdir()) == [tmp_path / "export"]


def test_export_repeats_but_never_overwrites(finished_run, folder, tmp_path):
    model = [open_model(str(finished_run))]
    write_huggingface(model, tmp_path / "export")
    write_huggingface(model, tmp_path / "export")
    for taken in (folder, folder / "config.json", finished_run):
        with pytest.raises(UserError, match="Choose a new or empty folder"):
            write_huggingface(model, taken)
    assert_rough_weights(folder)


def test_sharded_half_precision_weights(folder, tmp_path):
    twin = transformers.BertForMaskedLM.from_pretrained(folder)
    twin.half().save_pretrained(tmp_path / "sharded", max_shard_size="20KB")
    assert (tmp_path / "sharded" / "model.safetensors.index.json").exists()
    assert_rough_weights(tmp_path / "sharded", torch.float16)


def test_old_names_buffers_and_other_heads(folder):
    def age(tensors):
        renamed = {
            k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v for k, v in tensors.items()
        }
        renamed["cls.predictions.decoder.weight"] = tensors["bert.embeddings.word_embeddings.weight"]
        return renamed | {"bert.embeddings.position_ids": torch.arange(80), "cls.seq_relationship.bias": torch.ones(2)}

    edit_weights(folder, age)
    assert_rough_weights(folder)


@pytest.mark.parametrize(
    "rename",
    [
        "_orig_mod.{}".format,
        "module._orig_mod.{}".format,
        "model.{}".format,
        lambda name: name.replace(".attention.", "._checkpoint_wrapped_module.attention."),
    ],
)
def test_weights_that_were_saved_from_a_wrapper(rename, folder):
    edit_weights(folder, lambda tensors: {rename(name): tensor for name, tensor in tensors.items()})
    assert_rough_weights(folder)


def test_two_encoders_in_a_file_are_refused_with_a_name_that_it_has(folder):
    edit_weights(folder, lambda tensors: {f"{part}.{k}": v for part in ("pupil", "tutor") for k, v in tensors.items()})
    with pytest.raises(UserError, match=r"lack bert\.embeddings.* names include pupil\.bert\."):
        paribus.load(folder)


def pickle_weights(folder, shards=1, **others):
    tensors = list(load_file(folder / "model.safetensors").items())
    files = (
        [f"pytorch_model-{shard}-of-{shards}.bin" for shard in range(shards)] if shards > 1 else ["pytorch_model.bin"]
    )
    for shard, file in enumerate(files):
        torch.save(dict(tensors[shard::shards]) | others, folder / file)
    if shards > 1:
        weight_map = {name: files[index % shards] for index, (name, _) in enumerate(tensors)}
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize("shards", [1, 2])
def test_pickled_weights_are_read_only_by_a_torch_that_does_so_safely(shards, folder, monkeypatch):
    pickle_weights(folder, shards)
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.10.0+cpu"))
    assert_rough_weights(folder)
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.5.1+cu124"))
    with pytest.raises(UserError, match=r"pickled weights, which can run code when torch 2\.5\.1.* 2\.6 or later"):
        paribus.load(folder)


@pytest.mark.parametrize("has_safetensors", [True, False])
def test_a_pickle_is_downloaded_only_where_there_is_nothing_else(has_safetensors, folder, tmp_path, monkeypatch):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    if not has_safetensors:
        (folder / "model.safetensors").unlink()
    (cache := tmp_path / "cache").mkdir()
    listing = SimpleNamespace(siblings=[SimpleNamespace(rfilename=file.name) for file in folder.iterdir()])
    monkeypatch.setattr("huggingface_hub.model_info", lambda name, timeout: listing)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file: shutil.copy(folder / file, cache))
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.6.0"))
    assert_rough_weights("someone/bert")
    assert (cache / "pytorch_model.bin").exists() != has_safetensors


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_runs_no_code(folder, tmp_path, monkeypatch):
    pickle_weights(folder, extra=MakesFolder(tmp_path / "made"))
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.6.0"))
    with pytest.raises(UserError, match="holds more than tensors"):
        paribus.load(folder)
    assert not (tmp_path / "made").exists()


def test_a_bare_encoder_encodes_and_initialises_but_has_no_logits(folder, corpus, tmp_path):
    bare = tmp_path / "bare"
    transformers.BertModel.from_pretrained(folder).save_pretrained(bare)
    shutil.copy(folder / "vocab.txt", bare)
    torch.testing.assert_close(paribus.load(bare).encode(TEXTS), paribus.load(folder).encode(TEXTS))
    with pytest.raises(UserError, match="no language-model head"):
        paribus.load(bare).logits(TEXTS)
    assert run_here(corpus, tmp_path / "run", init=bare) == "finished"


def test_init_gives_shape_and_weights_and_is_not_needed_to_resume(folder, corpus, tmp_path):
    options = {"init": folder, "objective": "r2l", "optim__lr": 0}
    assert run_here(corpus, tmp_path / "run", runtime__time_limit=1e-9, **options) == "stopped"
    shutil.rmtree(folder)
    assert run_here(corpus, tmp_path / "run", **options) == "finished"
    torch.testing.assert_close(weights(tmp_path / "run"), models.rough_weights(), rtol=0, atol=0)
    assert len(column(tmp_path / "run", "loss")) == 6


def test_init_refuses_another_vocabulary_of_the_same_size(folder, tmp_path):
    *tokens, second_last, last = (folder / "vocab.txt").read_text().split()
    write_vocab(folder / "vocab.txt", [*tokens, last, second_last])
    with pytest.raises(UserError, match="is not that of the corpus"):
        run_here(make_corpus(tmp_path / "corpus"), tmp_path / "run", init=folder)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model_type": "electra"}, "model_type is 'electra', and paribus takes bert, xlm-roberta, roberta, mod"),
        ({"model_type": "gpt2", "hidden_size": None}, "model_type is 'gpt2'"),
        ({"hidden_act": "gelu_new"}, "gelu_new"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"add_cross_attention": True}, "cross-attention"),
        ({"auto_map": {"AutoModel": "custom.Model"}}, "own modelling code"),
        ({"num_attention_heads": 5}, "5 heads do not divide"),
        ({"num_hidden_layers": 3}, "lack bert.encoder.layer.2"),
        ({"num_hidden_layers": 1}, "does not account for"),
        ({"intermediate_size": 64}, r"shape \[48, 32\].*implies \[64, 32\]"),
        ({"hidden_dropout_prob": float("nan")}, "hidden_dropout_prob"),
        ({"hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_other_architectures_are_refused_with_the_reason(folder, changes, reason):
    edit_config(folder, **changes)
    with pytest.raises(UserError, match=reason):
        paribus.load(folder)


def test_an_untied_decoder_is_refused(folder):
    edit_weights(folder, lambda tensors: tensors | {"cls.predictions.decoder.weight": torch.ones(202, 32)})
    with pytest.raises(UserError, match="not tied"):
        paribus.load(folder)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (
            lambda f: (f / "model.safetensors").rename(f / "tf_model.h5"),
            "has no model.safetensors or pytorch_model.bin",
        ),
        (lambda f: (f / "model.safetensors").write_bytes(b"version https://git-lfs"), "Cannot read.*safetensors"),
        (lambda f: (f / "config.json").write_text("{"), "Cannot read.*config.json"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "vocab.txt").unlink(), "has no tokenizer"),
        (
            lambda f: (f / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}'),
            "Japanese",
        ),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_damaged_folders_are_named(folder, damage, reason):
    damage(folder)
    with pytest.raises((UserError, DataError), match=reason):
        paribus.load(folder)


def test_texts_are_checked(folder):
    model = paribus.load(folder)
    assert model.logits([]) == []
    assert [len(rows) for rows in model.encode(["babu " * 78] * 60)] == [80] * 60
    with pytest.raises(UserError, match="Text 1 has 81 tokens"):
        model.encode(["", "babu " * 79])
    with pytest.raises(TypeError, match="list of texts"):
        model.logits("babu")
    for bad in (["babu", "badu"], None, "\ud800"):
        with pytest.raises(UserError, match="Text 0 is not a string"):
            model.logits([bad])


@pytest.mark.parametrize("in_config", [False, True])
def test_tokens_added_to_a_vocab_file_are_kept(in_config, folder):
    write_vocab(folder / "vocab.txt", VOCAB[:-1])
    decoder = {"added_tokens_decoder": {"201": {"content": "covid19", "normalized": True, "special": False}}}
    name, content = ("tokenizer_config.json", decoder) if in_config else ("added_tokens.json", {"covid19": 201})
    (folder / name).write_text(json.dumps(content))
    assert open_model(str(folder)).tokenizer.encode(["babu Covid19"]) == [[6, 201]]
