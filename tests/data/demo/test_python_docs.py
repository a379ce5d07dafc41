import json
import sysconfig

from paribus.data.demo.python_docs import write_python_docs
from paribus.data.prepare.readers import detect


def test_help_topics_and_docstrings_become_prose_and_nothing_is_run(tmp_path, monkeypatch):
    source = '"""About this\nmodule."""\n1 / 0\nclass A:\n def f():\n  """Does nothing.\n\n  >>> example usage"""'
    (tmp_path / "good.py").write_text(source)
    (tmp_path / "bad.py").write_text("def")
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    write_python_docs(tmp_path / "docs")
    *topics, module = (json.loads(line)["text"] for line in (tmp_path / "docs").read_text().splitlines())
    assert module == "About this module.\nDoes nothing."
    assert sum(map(len, topics)) > 200_000
    assert detect(tmp_path / "docs").form_name == "JSON Lines, document rows"
