"""The README of an export: what the model is, and the code that runs it in Transformers."""

from paribus.engine.model.pretrained import Pretrained

_TEMPLATE = """# {title}

Exported by paribus. `paribus.load(folder)` opens it, and so does Transformers.{notes}

```python
from transformers import AutoTokenizer, {architecture}

tokenizer = AutoTokenizer.from_pretrained(folder)
model = {architecture}.from_pretrained(folder)
inputs = tokenizer({texts}, padding=True, truncation=True, return_tensors="pt")  # one text, or a list
{usage}
```
"""
_TITLES = {
    "mlm": "A masked language model",
    "l2r": "A left-to-right language model",
    "r2l": "A right-to-left language model",
}
_WARNING = (
    "**Use the code below.** `pipeline` and the usual call run without an error, and give nonsense for this model."
)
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
_GENERATE = """

# The tokenizer puts no [SEP] after a text, so that the model can go on from it. For that, pad on the left.
prompts = tokenizer(text, padding=True, padding_side="left", return_tensors="pt")
continued = tokenizer.batch_decode(model.generate(**prompts, max_new_tokens=8), skip_special_tokens=True)"""
_JOINT = """# Two models fine-tuned together

Exported by paribus. `paribus.load(folder)` opens both as one. For Transformers, run the models in the folders `0` and
`1` as their READMEs show, and {rule}.
"""


def architecture(model: Pretrained) -> str:
    if model.task:
        return "BertForSequenceClassification"
    return "BertForMaskedLM" if model.objective == "mlm" else "BertLMHeadModel"


def needs_its_snippet(model: Pretrained) -> bool:
    """A BERT in Transformers has no mask for `r2l`, and pools only its first token."""
    return model.objective == "r2l" or (model.objective == "l2r" and model.task is not None)


def card(model: Pretrained) -> str:
    task, title, notes = model.task, _TITLES[model.objective], [_WARNING] * needs_its_snippet(model)
    usage = "logits = model(**inputs).logits" + {"mlm": "", "l2r": _GENERATE, "r2l": ".flip(1)"}[model.objective]
    if task:
        title += f", fine-tuned on {task.task}"
        usage = usage if model.objective == "mlm" else _POOL_LAST
        if task.score_range:
            notes.append("paribus also clips a final score to the range of {:g} to {:g}.".format(*task.score_range))
    return _TEMPLATE.format(
        title=title,
        notes="".join(f"\n\n{note}" for note in notes),
        architecture=architecture(model),
        texts="text, second_text" if task and task.texts == 2 else "text",
        usage=_FLIP + usage if model.objective == "r2l" else usage,
    )


def joint_card(first: Pretrained) -> str:
    assert first.task
    averaged = "probabilities" if first.task.labels else "scores"
    return _JOINT.format(
        rule="add their logits" if first.task.combine == "concatenation" else f"average their {averaged}"
    )
