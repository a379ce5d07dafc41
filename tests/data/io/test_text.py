import bz2
import gzip
import io
import lzma
import pickle
import struct
import tarfile
import zipfile
from collections import Counter

import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paribus.data.io import text
from paribus.data.io.errors import DataError

LINES = ["Café “déjà vu” costs 5 €.", "", "A naïve last line"]
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, lambda data: pyarrow.compress(data, "zstd", asbytes=True)]


def read(folder, content, notes=None, encoding=None):
    (folder / "file").write_bytes(content)
    return list(text.read_lines(folder / "file", Counter() if notes is None else notes, encoding))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings_and_line_ends(tmp_path, encoding, newline):
    assert read(tmp_path, newline.join(LINES).encode(encoding)) == LINES


@given(st.lists(st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="\ufeff"))))
def test_only_line_ends_end_a_line(tmp_path_factory, lines):
    lines = [*lines, "a\u2028b\x85c\x0cd"]
    assert read(tmp_path_factory.mktemp("lines"), "\n".join(lines).encode()) == lines


def test_a_late_latin_1_byte_is_read_and_counted(tmp_path):
    notes = Counter()
    assert read(tmp_path, b"plain\n" * 20_000 + "é ".encode() + b"\xe9", notes)[-1] == "é é"
    assert notes == {"lines read as Windows-1252": 1}


@pytest.mark.parametrize("compress", COMPRESSORS, ids=["gz", "bz2", "xz", "zst"])
def test_compressed_files_are_read_to_their_end_or_refused(tmp_path, compress):
    content = compress("\n".join([*LINES, ""]).encode())
    assert read(tmp_path, content + content) == LINES + LINES
    with pytest.raises(DataError, match="copied whole"):
        read(tmp_path, content + content[:-12])


@pytest.mark.parametrize("compress", COMPRESSORS, ids=["gz", "bz2", "xz", "zst"])
def test_a_damaged_stream_is_refused(tmp_path, compress):
    content = compress(b"A line.\n" * 50)
    with pytest.raises(DataError, match="copied whole"):
        read(tmp_path, content[:8] + b"\xff" * 20 + content[28:])


@pytest.mark.parametrize("content", [b"Text", lzma.compress(b"Text")], ids=["plain", "xz"])
def test_the_content_decides_and_not_the_name(tmp_path, content):
    (tmp_path / "file.gz").write_bytes(content)
    assert list(text.read_lines(tmp_path / "file.gz", Counter())) == ["Text"]


def test_zstd_as_pzstd_and_long_mode_write_it(tmp_path):
    skippable = bytes.fromhex("502a4d18 04000000 0d000000")
    with_2_gb_window = bytes.fromhex("28b52ffd 00a8 210000") + b"Text"
    assert read(tmp_path, skippable + with_2_gb_window) == ["Text"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(bytes(range(256)) * 9, "not text"), (bytes(999), "not text"), ("Это русский текст".encode("cp1251"), "iconv")],
)
def test_what_would_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.txt", PROSE)


PROSE = "The river rose again that night.\n" * 3000
BINARY = {
    "pickle": lambda file: pickle.dump([PROSE], file),
    "old pickle": lambda file: pickle.dump(PROSE, file, 2),
    "npy of bytes": lambda file: np.save(file, np.array([PROSE.encode()])),
    "npy of ids": lambda file: np.save(file, np.arange(9000, dtype="<u2") % 200 + 40),
    "stored zip": zipped,
    "lz4": lambda file: file.write(pyarrow.compress(PROSE.encode()[:33], "lz4", asbytes=True) + PROSE.encode()),
    "records with lengths": lambda file: file.write(struct.pack("<Q", len(PROSE)) + PROSE.encode()),
}


@pytest.mark.parametrize("kind", BINARY)
def test_a_binary_format_is_refused_however_much_text_it_holds(tmp_path, kind):
    BINARY[kind](stream := io.BytesIO())
    with pytest.raises(text.NotTextError):
        read(tmp_path, stream.getvalue())


def test_a_stray_control_character_does_not_make_text_binary(tmp_path):
    for lines in (["A\0title", *PROSE.splitlines()[:9], "An\0end\x07"], ["Too short to outweigh it.\0"]):
        assert read(tmp_path, "\n".join(lines).encode()) == lines


@pytest.mark.parametrize("saved_as", ["cp1251", "utf-8", "utf-16"])
def test_a_given_encoding_yields_to_plain_evidence(tmp_path, saved_as):
    assert read(tmp_path, "Это текст".encode(saved_as), encoding="cp1251") == ["Это текст"]


@pytest.mark.parametrize("saved_as", ["cp1251", "utf-8"])
@pytest.mark.parametrize("ascii_bytes", [(1 << 16) - 2, 200_000])
def test_the_evidence_may_come_late(tmp_path, saved_as, ascii_bytes):
    assert read(tmp_path, b"x" * ascii_bytes + b"\n" + "Это текст".encode(saved_as), encoding="cp1251")[1:] == [
        "Это текст"
    ]


@pytest.mark.parametrize("dialect", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_archive_is_refused(tmp_path, dialect):
    (tmp_path / "a.txt").write_text("A line of a book.\n" * 5000)
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz", format=dialect) as archive:
        archive.add(tmp_path / "a.txt")
    with pytest.raises(DataError, match=r"tar archive\. Unpack it"):
        read(tmp_path, stream.getvalue())
    assert read(tmp_path, b"m" * 257 + b"ustard") == ["m" * 257 + "ustard"]


def test_a_given_encoding_is_held_to(tmp_path):
    with pytest.raises(DataError, match="is not all utf-8"):
        read(tmp_path, b"caf\xe9 noir", encoding="utf-8")


def test_the_line_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 10)
    for end in (b"\n", b"\r\n", b"\r\r\n"):
        assert read(tmp_path, b"0123456789" + end + b"x") == ["0123456789", "x"]
    with pytest.raises(DataError, match="more than 10 characters"):
        read(tmp_path, b"0123456789x")
