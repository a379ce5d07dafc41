import pytest

from paribus.engine.core.display import Table, scaled


def test_words_go_left_and_figures_right_by_their_width_on_a_terminal():
    table = Table(["name", "score", "note"], [["語語語", "1.0", "wide"], ["b", "10.25"]], "A caption.", left=(0, 2))
    assert str(table).splitlines() == ["name    score  note", "語語語    1.0  wide", "b       10.25", "A caption."]


def test_cells_stay_text_whatever_the_terminal(monkeypatch):
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    text = "[bold]a[/b] :smile: 007 " + "long " * 50 + "end"
    table = Table([text], [[text], ["two\nlines \x1b[2J\x9b"]], caption=text)
    assert str(table).splitlines() == [text, text, "two lines [2J", text]


@pytest.mark.parametrize(("seconds", "text"), [(0, "0.0 s"), (59, "59.0 s"), (60, "1.0 min"), (9e4, "1,500.0 min")])
def test_a_quantity_takes_the_largest_unit_that_it_reaches(seconds, text):
    assert scaled(seconds, {"s": 1, "min": 60}) == text
