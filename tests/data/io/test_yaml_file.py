import pytest
from pydantic import BaseModel, Field

from paribus.data.io.errors import DataError
from paribus.data.io.yaml_file import by_key, read_yaml, validated


class Pet(BaseModel):
    version: str = "1"
    name: str
    legs: int = 4
    weight: float = 1
    tricks: list[str] = Field([], description="a list, as in [sit]")


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "pet.yaml").write_bytes(text.encode(encoding))
        return validated(Pet, by_key(read_yaml(tmp_path / "pet.yaml", "pet.yaml").below()), "pet.yaml")

    return read


def test_the_model_types_the_values_and_yaml_does_not(read):
    pet = read("name: no\nlegs: 010\nweight: 1e-4\ntricks: [&first 1.50, on, *first]")
    assert pet == Pet(name="no", legs=10, weight=1e-4, tricks=["1.50", "on", "1.50"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_editors_save_them(read, encoding):
    assert read("---\r\nname: Zoë \r\n\r\nlegs: 2\r\n", encoding) == Pet(name="Zoë", legs=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nLeggs: 2", "'Leggs' in pet.yaml, line 2 is not a known key. The nearest is legs"),
        ("nmae: a", "The nearest is name"),
        ("wings: 2\nversion: 2", "pet.yaml, line 2: this paribus reads version 1 only"),
        ("legs: 2", "pet.yaml lacks `name`"),
        ("name: a\n\nlegs: two", "legs=two in pet.yaml, line 3 is not valid: it should be a valid integer"),
        ("name: a\ntricks: {a: b}", r"tricks={...} in pet.yaml, line 2 is not valid: it should be a list, as in \[sit"),
        ("name: a\nname: b", "name is set twice: in pet.yaml, line 1 and in pet.yaml, line 2"),
        ("name: a\n[a]: b", "pet.yaml, line 2: expected a word or a number before the colon"),
        ("- a", "pet.yaml: expected `key: value` lines"),
        ("# name: a", "pet.yaml is empty"),
        ("---\n", "pet.yaml is empty"),
        ("colour: red", "The keys are .*name, legs"),
        ("tricks:\n\t- sit", "(?s)is not YAML. Look for a tab.*in pet.yaml, line 2"),
        ("name: a\n---\nname: b", "(?s)single document.*in pet.yaml, line 2"),
        ("name: a\x07", "(?s)pet.yaml is not YAML.*special characters"),
        ("[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "nested too deeply"),
        ("a: &a0 x\n" + "".join(f"k{n}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "expand to more"),
        ("#" * 2**21, "larger than"),
    ],
    ids=lambda value: value[:24],
)
def test_mistakes_name_their_file_line_and_cause(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)
