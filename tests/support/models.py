"""Tiny models and batches, and their twins in Transformers."""

import numpy as np
import torch

from paribus.data.loader.batches import make_batch
from paribus.data.tokenizer.vocabulary import Vocabulary
from paribus.engine.model.compute import Backward, Compute
from paribus.engine.model.electra import pretraining_model
from paribus.engine.model.huggingface.names import BERT_NAMES, SHAPE_FIELDS
from paribus.engine.model.huggingface.write import their_tensors
from paribus.engine.model.inputs import to_device
from paribus.engine.model.noise import NO_NOISE
from paribus.engine.model.shape import Shape
from paribus.engine.model.weights import initial_weight, weight_shapes
from paribus.kernels.dispatch.select import load_backend

OBJECTIVES = ["mlm", "l2r", "r2l"]
MIXTURE = "{mntp: 3, diffusion: 2, l2r: 2, prefix: 2, r2l: 2}"
CPU = torch.device("cpu")
TRITON_DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else CPU
SHAPE = Shape(vocabulary=202, layers=2, hidden=32, heads=2, intermediate=48, positions=80)
VOCABULARY = Vocabulary(SHAPE.vocabulary, cls=2, sep=3, mask=4, special_ids=frozenset({0, 1}))


def initial_weights(shape, seed, objective="mlm"):
    return {name: initial_weight(name, size, seed) for name, size in weight_shapes(shape, objective).items()}


def rough_weights(shape=SHAPE, objective="mlm"):
    """Far from the initial weights, whose zero biases and flat attention would hide mistakes."""
    generator = torch.Generator().manual_seed(0)
    return {
        name: weight + 0.2 * torch.randn(weight.shape, generator=generator)
        for name, weight in initial_weights(shape, 0, objective).items()
    }


def make_model(objective, backend="cpu", dtype=torch.float32, noise=NO_NOISE, shape=SHAPE, weights=None):
    device = TRITON_DEVICE if backend == "triton" else CPU
    with device:
        model = pretraining_model(shape, objective, Compute(load_backend(backend, device, dtype), dtype), noise)
    model.load_state_dict(weights or rough_weights(shape, objective))
    return model


def random_batch(objective, lengths=(1, 9, 70, 23), vocabulary=VOCABULARY, **options):
    rng = np.random.default_rng(0)
    return make_batch([rng.integers(5, vocabulary.size, n) for n in lengths], vocabulary, objective, **options)


def backward(model, batch, scale=None, adds=False):
    """The loss times `scale`, which by default makes it the mean, and its gradients."""
    device, scale = model.compute.flat.masters.device, scale or 1 / len(batch.targets)
    loss = model(to_device(batch, device), Backward(torch.tensor(scale, device=device), adds))
    return loss.sum().item() * scale, {name: grad.clone() for name, grad in gradients(model).items()}


def gradients(model):
    return {name: parameter.grad.cpu() for name, parameter in model.named_parameters()}


def transformers_config(objective="mlm", shape=SHAPE, **options):
    from transformers import BertConfig

    fields = {theirs: getattr(shape, ours) for ours, theirs in SHAPE_FIELDS.items()}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return BertConfig(**fields, **no_dropout, is_decoder=objective != "mlm", use_cache=False, **options)


def transformers_twin(objective, weights, shape=SHAPE):
    from transformers import BertForMaskedLM, BertLMHeadModel

    model = (BertForMaskedLM if objective == "mlm" else BertLMHeadModel)(transformers_config(objective, shape))
    result = model.load_state_dict(their_tensors(weights), strict=False)
    assert not result.unexpected_keys
    assert all("decoder" in key for key in result.missing_keys)
    return model


def transformers_optimizer(model, lr, warmup, steps):
    from transformers import get_linear_schedule_with_warmup

    exempt = {p for name, p in model.named_parameters() if "bias" in name or "norm" in name.lower()}
    groups = [{"params": [p for p in model.parameters() if p not in exempt]}, {"params": [*exempt], "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, lr=lr, eps=1e-6, weight_decay=0.01)
    return optimizer, get_linear_schedule_with_warmup(optimizer, warmup, steps)


def transformers_loss(model, objective, batches):
    """The mean loss by Transformers' own padding, masks and label shift. For `r2l` it reads flipped text."""
    columns = []
    for batch in batches:
        labels = batch.tokens.astype(np.int64)
        if objective == "mlm":
            labels[:] = -100
            labels[batch.target_rows] = batch.targets
        for rows in np.split(np.stack([batch.tokens, batch.positions, labels], 1), batch.cu_seqlens[1:-1]):
            columns.append(torch.from_numpy(rows).flip(0) if objective == "r2l" else torch.from_numpy(rows))
    tokens, positions, labels = torch.nn.utils.rnn.pad_sequence(columns, True, -100).permute(2, 0, 1).contiguous()
    inputs = {"input_ids": tokens.clamp(min=0), "position_ids": positions.clamp(min=0), "attention_mask": tokens >= 0}
    return model(**inputs, token_type_ids=torch.zeros_like(tokens), labels=labels).loss


def in_our_names(theirs, names, table=BERT_NAMES, layers=0):
    return {name: torch.cat([theirs[part] for part in table.of(name, layers)]) for name in names}


def family_twin(model_type, head="MaskedLM", **changes):
    """Built by Transformers from a config as the Hub has them, so that none of our tables has a part in it."""
    import transformers

    fields = {"vocab_size": 202, "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    fields |= {"pad_token_id": 1, "bos_token_id": 2, "eos_token_id": 3, "use_cache": False}
    if model_type.startswith("modernbert"):
        fields |= {"num_hidden_layers": 4, "max_position_embeddings": 80, "cls_token_id": 2, "sep_token_id": 3}
        fields |= {"local_attention": 8, "global_rope_theta": 500.0, "local_rope_theta": 50.0}
    else:
        fields |= {"num_hidden_layers": 2, "max_position_embeddings": 82, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
        fields |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **fields | changes)
    model = getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel").from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape)
    return model


def padded_for(twin, objective, batch):
    """With no positions or token types, so that the model makes its own."""
    labels = batch.tokens.astype(np.int64)
    if objective == "mlm":
        labels[:] = -100
        labels[batch.target_rows] = batch.targets
    rows = torch.from_numpy(np.stack([batch.tokens, labels], 1)).split(np.diff(batch.cu_seqlens).tolist())
    tokens, labels = torch.nn.utils.rnn.pad_sequence(rows, True, -100).permute(2, 0, 1).contiguous()
    is_real = tokens >= 0
    return {"input_ids": tokens.where(is_real, twin.config.pad_token_id), "attention_mask": is_real, "labels": labels}
