"""The README of an export: what the model is, and the code that runs it in Transformers."""

from paribus.engine.model.pretrained import Pretrained

_TEMPLATE = """# {title}

Exported by paribus. `paribus.load(folder)` opens it, and so does Transformers:

```python
from transformers import AutoTokenizer, {architecture}

tokenizer = AutoTokenizer.from_pretrained(folder)
model = {architecture}.from_pretrained(folder)
inputs = tokenizer({arguments}, return_tensors="pt")
{usage}
```
"""
_TITLES = {
    "mlm": "A masked language model",
    "l2r": "A left-to-right language model",
    "r2l": "A right-to-left language model",
}
_FLIP = """
# This model reads from right to left, and Transformers can only mask the future. So flip the tokens together with
# their positions. Called in the usual way, the model gives nonsense.
inputs["position_ids"] = inputs["attention_mask"].cumsum(1) - 1
inputs = {name: value.flip(1) for name, value in inputs.items()}
"""
_POOL_LAST = """
# Only the last token that it reads has seen the whole text, and the model's own forward would pool the first.
logits = model.classifier(model.bert.pooler(model.bert(**inputs).last_hidden_state[:, -1:]))"""
_JOINT = """# Two models fine-tuned together

Exported by paribus. `paribus.load(folder)` opens both as one. For Transformers, run the models in the folders `0` and
`1` as their READMEs show, and {rule}.
"""


def architecture(model: Pretrained) -> str:
    if model.task:
        return "BertForSequenceClassification"
    return "BertForMaskedLM" if model.objective == "mlm" else "BertLMHeadModel"


def card(model: Pretrained) -> str:
    title, arguments = _TITLES[model.objective], "text"
    usage = "logits = model(**inputs).logits" + (".flip(1)" if model.objective == "r2l" else "")
    if model.task:
        title += f", fine-tuned on {model.task.task}"
        arguments = (
            f"{'text' if model.task.texts == 1 else 'text, second_text'}, truncation=True, max_length={model.seq_len}"
        )
        usage = usage if model.objective == "mlm" else _POOL_LAST
    usage = _FLIP + usage if model.objective == "r2l" else usage
    return _TEMPLATE.format(title=title, architecture=architecture(model), arguments=arguments, usage=usage)


def joint_card(first: Pretrained) -> str:
    assert first.task
    averaged = "probabilities" if first.task.labels else "scores"
    return _JOINT.format(
        rule="add their logits" if first.task.combine == "concatenation" else f"average their {averaged}"
    )
