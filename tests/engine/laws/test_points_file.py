import gzip

import pytest

from paribus.data.io.errors import DataError
from paribus.engine.laws.law import Point
from paribus.engine.laws.points_file import MOST_POINTS, read_points

FIRST, SECOND = Point(1.5e6, 2e5, 1.8e12, 3.125), Point(2e6, 4e9, 4.8e16, 2.5)
HEADER = "parameters,tokens,loss"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "points.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_points(tmp_path / "points.csv")

    return read


@pytest.mark.parametrize(
    "content",
    [
        f"{HEADER}\n1500000,200000,3.125\n2e6,4e9,2.5\n",
        '\ufeffOur runs\r\n\r\nLoss,Params,Tokens\r\n3.125,"1,500,000","200,000"\r\n,,\r\n2.5,2.00E+06,4 000 000 000',
        "parameters;tokens;loss\n1,5E+06;200.000;3,125\n2.000.000;4.000.000.000;2,5\n",
        "parameters\ttokens\tloss\tflops\tsystem\n1.5M\t200k\t3.125\t\t\n2 M\t4B\t2.5\t\t\n",
        '{"parameters": 1.5e6, "tokens": 200000, "loss": 3.125}\n{"parameters": 2e6, "tokens": 4e9, "loss": 2.5}\n',
        gzip.compress(f"{HEADER}\n1500000,200000,3.125\n2e6,4e9,2.5\n".encode(), mtime=0),
    ],
    ids=["clean", "excel", "decimal commas", "suffixes and empty columns", "json lines", "gzip"],
)
def test_a_table_as_people_save_it(read, content):
    assert read(content) == {"": [FIRST, SECOND]}


def test_stated_flops_are_kept(read):
    assert read(f"{HEADER},FLOPs\n1,2,3,4\n") == {"": [Point(1, 2, 4, 3)]}


@pytest.mark.parametrize(
    ("columns", "names", "laws"),
    [
        ("objective", ["mlm", "l2r", "MLM"], {"mlm": 2, "l2r": 1}),
        ("system,objective", ["wide,mlm", "'=deep,mlm", "'tis,l2r"], {"wide": 1, "=deep": 1, "'tis": 1}),
        ("system,objective", ["a,mlm", "a,l2r", "b,mlm"], {"a, mlm": 1, "a, l2r": 1, "b": 1}),
    ],
)
def test_each_system_and_objective_has_its_own_law(read, columns, names, laws):
    found = read(f"{HEADER},{columns}\n" + "".join(f"1,2,3,{name}\n" for name in names))
    assert [(name, len(points)) for name, points in found.items()] == list(laws.items())


def test_runs_with_no_loss_are_left_out_aloud(read, capsys):
    assert read(f"{HEADER},system\n1,2,NaN,a\n1,2,,b\n1,2,3,b\n") == {"a": [], "b": [Point(1, 2, 12, 3)]}
    assert capsys.readouterr() == ("", "Left out 2 rows with no loss.\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("parameters,steps,loss\n1,2,3", "no column `tokens`"),
        (HEADER, "has no points"),
        (f"{HEADER}\n1,2,3\n1,2", "line 3: expected 3 columns"),
        (f"{HEADER}\n1,0,3", "line 2: `tokens` is '0'"),
        (f"{HEADER}\n1,2,-3", "line 2: `loss` is '-3'"),
        (f"{HEADER}\n1e999,2,3", "`parameters` is '1e999'"),
        (f"{HEADER}\nbase,2,3", "`parameters` is 'base'"),
        (f"{HEADER},flops\n1,2,3,4\n1,2,3,", "line 3: `flops` is ''"),
        (f"{HEADER},system\n1,2,3,a\n1,2,3,", "line 3: `system` is empty"),
        ("parameters;tokens;loss\n1;2;3,5\n1;2;3.125", "line 3: `loss` is '3.125'.* same decimal mark"),
        pytest.param(HEADER + "\n1,2,3" * (MOST_POINTS + 1), "at most 2,000", id="too long"),
    ],
)
def test_a_fault_is_named_with_its_line(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


def test_a_study_is_read_through_its_report(tmp_path):
    with pytest.raises(DataError, match="not a study"):
        read_points(tmp_path)
    (tmp_path / "study.json").write_text("{}")
    with pytest.raises(DataError, match="`--only report`"):
        read_points(tmp_path)
    (tmp_path / "report").mkdir()
    (tmp_path / "report/points.csv").write_text("system,objective,parameters,tokens,flops,loss,seed\na,mlm,1,2,3,4,0\n")
    assert read_points(tmp_path) == {"a": [Point(1, 2, 3, 4)]}
