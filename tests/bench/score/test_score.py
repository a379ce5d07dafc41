import json

import pytest

from paribus.bench.score import score
from paribus.bench.score.race import sample
from paribus.engine.core.exceptions import UserError
from paribus.engine.model.huggingface.write import write_huggingface
from paribus.engine.model.pretrained import Pretrained
from tests.support.corpus import make_documents
from tests.support.models import CPU, SHAPE, rough_weights


def test_the_loops_in_transformers_compute_what_we_do(corpus, tmp_path, capsys):
    for name in ("mlm", "l2r"):
        write_huggingface([Pretrained(name, SHAPE, name, 48, 0, 0, rough_weights(), corpus.tokenizer)], tmp_path / name)
    sentences = [sentence for document in make_documents(20) for sentence in document]
    rows = zip(["good", *sentences[::2]], ["bad", *sentences[1::2]], strict=False)
    (tmp_path / "pairs.csv").write_text("".join(f"{good},{bad}\n" for good, bad in rows))

    score(str(tmp_path / "mlm"), tmp_path / "pairs.csv", sentences=20, rounds=1, out=tmp_path, as_json=True)
    found = json.loads(capsys.readouterr().out)
    ours, *peers = found["results"]
    assert (found["sentences"], [each["contender"] for each in found["results"]]) == (20, ["paribus", "stock", "tuned"])
    for peer in peers:
        assert 0 < peer["largest_difference"] < 1e-4
        assert peer["lead"] == pytest.approx(peer["seconds"] / ours["seconds"])
    with pytest.raises(UserError, match="does not fill masks"):
        score(str(tmp_path / "l2r"), out=tmp_path)


def test_without_pairs_the_sample_is_of_distinct_short_sentences():
    texts = sample(None, 40, CPU)
    assert len(set(texts)) == len(texts) == 40
    assert all(5 <= len(text.split()) <= 12 for text in texts)
