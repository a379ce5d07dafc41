"""The README of an export: what the model is, and the code that runs it in Transformers."""

from paribus.data.loader.objectives import objective_named
from paribus.engine.model.huggingface.families import family_of
from paribus.engine.model.pretrained import Pretrained

_TEMPLATE = """# {title}

Exported by paribus. `paribus.load(folder)` opens it, and so does Transformers.{notes}

```python
from transformers import AutoTokenizer, {architecture}

tokenizer = AutoTokenizer.from_pretrained(folder)
model = {architecture}.from_pretrained(folder){repair}
inputs = tokenizer({texts}, padding=True, truncation=True, return_tensors="pt"){remark}
{usage}
```
"""
_WARNING = (
    "**Use the code below.** `pipeline` and the usual call run without an error, and give nonsense for this model."
)
_ONE_THETA = (
    "**Before Transformers 5, use the code below.** Those releases give local layers the rotary angles of global ones."
)
_LOCAL_THETA = """
if hasattr(model.model, "local_rotary_emb"):  # before Transformers 5
    frequencies = model.model.local_rotary_emb.inv_freq
    frequencies[:] = frequencies.new_tensor([{theta!r} ** (-feature / {size}) for feature in range(0, {size}, 2)])"""
_FLIP = """
# This model reads from right to left, and Transformers can only mask the future. So flip the tokens together with
# their positions.
inputs["position_ids"] = inputs["attention_mask"].cumsum(1) - 1
inputs = {name: value.flip(1) for name, value in inputs.items()}
"""
_POOL_LAST = """
# Only the last token that it reads has seen the whole text, and the model's own forward would pool the first.
last = inputs["attention_mask"].cumsum(1).argmax(1)
states = model.bert(**inputs).last_hidden_state[range(len(last)), last]
logits = model.classifier(model.bert.pooler(states[:, None]))"""
_TOKENS = "enumerate(inputs.word_ids(row))"
_PLACES = """
# Of `sentences`, each a list of words, this gives the logits by word. The {end} token of a word stands for it.
places = [
    {{word: token for token, word in {tokens} if word is not None}}
    for row in range(len(sentences))
]
"""
_WITH_NO_TAGGER = "logits = model.classifier(model.head(model.model(**inputs).last_hidden_state))"
_BY_WORD = """
by_word = [{word: logits[row, token] for word, token in tokens.items()} for row, tokens in enumerate(places)]"""
_EVERY_WORD = "paribus also labels words that have no tokens, and splits a sentence that this code would cut."
_GENERATE = """

# The tokenizer puts no [SEP] after a text, so that the model can go on from it. For that, pad on the left.
prompts = tokenizer(text, padding=True, padding_side="left", return_tensors="pt")
continued = tokenizer.batch_decode(model.generate(**prompts, max_new_tokens=8), skip_special_tokens=True)"""
_FILL_FROM_BEFORE = """

# The logits at a position predict the token after it. So a mask is filled from the position before it.
filled = logits[:, :-1][inputs["input_ids"][:, 1:] == tokenizer.mask_token_id].argmax(-1)"""
_AFTER_PREFIX = """

# The whole text is the prefix, so those logits saw their answers. Without [SEP], the last predicts the next token.
inputs["attention_mask"] *= inputs["input_ids"] != tokenizer.sep_token_id
following = model(**inputs).logits[range(len(logits)), inputs["attention_mask"].sum(1) - 1]"""
_JOINT = """# Two models fine-tuned together

Exported by paribus. `paribus.load(folder)` opens both as one. For Transformers, run the models in the folders `0` and
`1` as their READMEs show, and {rule}.
"""


def needs_its_snippet(model: Pretrained) -> bool:
    """Transformers has no reverse mask, and fills a mask from its own row. Most of its classes pool the first token."""
    objective = objective_named(model.objective)
    if objective.attention == "reverse":
        return True
    return _pools_wrongly(model) if model.task else not objective.is_directional and objective.offset != 0


def _pools_wrongly(model: Pretrained) -> bool:
    """Its pipeline for words reads their first tokens."""
    on_words = model.task and model.task.level == "word"
    return objective_named(model.objective).is_directional and bool(on_words or not family_of(model).pools_last)


def generates(model: Pretrained) -> bool:
    return objective_named(model.objective).attention == "causal" and not model.task


def card(model: Pretrained) -> str:
    objective, task, notes = objective_named(model.objective), model.task, [_WARNING] * needs_its_snippet(model)
    title, usage, flips = objective.title, "logits = model(**inputs).logits", objective.attention == "reverse"
    family, texts, remark, places = family_of(model), "text", "  # one text, or a list", ""
    title += f", fine-tuned on {task.task}" if task else ""
    if task and task.level == "word":
        texts, remark = "sentences, is_split_into_words=True", ""
        end, tokens = ("last", _TOKENS) if objective.pools_last else ("first", f"reversed(list({_TOKENS}))")
        places = _PLACES.format(end=end, tokens=tokens)
        usage = (usage if family.tagger else _WITH_NO_TAGGER) + ".flip(1)" * flips + _BY_WORD
        notes.append(_EVERY_WORD)
    elif task:
        texts += ", second_text" * (task.texts == 2)
        usage = _POOL_LAST if _pools_wrongly(model) else usage
        if task.score_range:
            notes.append("paribus also clips a final score to the range of {:g} to {:g}.".format(*task.score_range))
    elif objective.is_directional:
        usage += ".flip(1)" if flips else _GENERATE
    elif objective.offset:
        usage += _FILL_FROM_BEFORE if objective.fills_masks else _AFTER_PREFIX
    elif objective.detects:
        usage += "  # above 0 where a token seems replaced"
    shape, repair = model.shape, ""
    if family.had_one_theta and shape.window and shape.theta != shape.local_theta:
        notes.append(_ONE_THETA)
        repair = _LOCAL_THETA.format(theta=shape.local_theta, size=shape.hidden // shape.heads)
    return _TEMPLATE.format(
        title=title,
        notes="".join(f"\n\n{note}" for note in notes),
        architecture=family.architecture(model.objective, task),
        repair=repair,
        texts=texts,
        remark=remark,
        usage=places + _FLIP * flips + usage,
    )


def joint_card(first: Pretrained) -> str:
    assert first.task
    averaged = "probabilities" if first.task.labels else "scores"
    return _JOINT.format(
        rule="add their logits" if first.task.combine == "concatenation" else f"average their {averaged}"
    )
