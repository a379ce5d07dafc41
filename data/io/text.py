"""Lines of a text file, whatever its compression, encoding and line ends."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xopen import xopen

from paribus.data.io.errors import DataError

MAX_LINE = 1 << 28  # characters
READ_AS_WINDOWS_1252 = "lines read as Windows-1252"

_HEAD = 1 << 16
_MAGIC = 64  # characters in which a binary format has its mark and its first lengths
_TAR, _TAR_AT = (b"ustar\0", b"ustar  \0"), 257  # POSIX's mark and GNU's
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")
# "surrogateescape" turns each byte that is not UTF-8 into one of these.
_ESCAPED = re.compile("[\udc80-\udcff]")
_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}


class NotTextError(DataError):
    """A file that holds no text at all. Inside a folder it is skipped."""


class EncodingError(DataError):
    """A file whose encoding cannot be told."""


@contextmanager
def decompressed(path: Path) -> Iterator[BinaryIO]:
    try:
        with io.BufferedReader(raw := path.open("rb", buffering=0)) as file:
            raw.name = ""  # xopen would trust it over the content, and pandas leaves plain Parquet in `.parquet.gz`
            is_pzstd = file.peek(4)[1:4] == b"\x2a\x4d\x18"  # it starts with a frame that xopen does not know
            with xopen(file, "rb", threads=0, format="zst" if is_pzstd else None) as stream:
                yield stream
    except DataError:
        raise
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path} is not all {error.encoding}: {error}. Check its encoding, and that it is whole."
        ) from error
    except Exception as error:  # the decompressors' errors have no other class in common
        raise DataError(f"Cannot read {path}: {error}. Check that it is readable and was copied whole.") from error


def is_compressed(path: Path) -> bool:
    with decompressed(path) as stream, path.open("rb") as file:
        return stream.read(16) != file.read(16)


def read_lines(path: Path, notes: Counter[str], encoding: str | None = None) -> Iterator[str]:
    """Lines without their ends. `encoding` is that of a file that has no BOM and is not plainly UTF-8.

    Without it, bytes that are not UTF-8 are read as Windows-1252, which includes Latin-1's letters.
    """
    with decompressed(path) as stream:
        codec = _encoding(path, stream, encoding)
    with decompressed(path) as stream:
        errors = "surrogateescape" if codec == "utf-8" and not encoding else "strict"
        text, after_cr = io.TextIOWrapper(stream, codec, errors, newline=""), False
        while line := text.readline(MAX_LINE + 2):
            # CR CR LF is one line end: Windows makes it of a CR LF that is written in text mode.
            is_same_end, after_cr = after_cr and line == "\r\n", line[-1] == "\r"
            line = line.rstrip("\r\n").removeprefix("\ufeff")  # on any line, because files get concatenated
            if len(line) > MAX_LINE:
                raise DataError(f"{path} has a line of more than {MAX_LINE:,} characters. Break it into lines.")
            if not line.isascii() and _ESCAPED.search(line):
                notes[READ_AS_WINDOWS_1252] += 1
                line = line.translate(_WINDOWS_1252)
            if not is_same_end:
                yield line


def _encoding(path: Path, stream: BinaryIO, given: str | None) -> str:
    """charset-normalizer takes English in Windows-1252 for Windows-1250, and so changes its letters in silence."""
    head = stream.read(_HEAD)
    if head.startswith(_TAR, _TAR_AT):
        raise DataError(f"{path} is a tar archive. Unpack it with `tar xf`, and give its files in its place.")
    if head.startswith(b"version https://git-lfs"):
        raise DataError(f"{path} is a Git LFS pointer. Fetch the file itself with `git lfs pull`.")
    for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):  # the first BOM starts with the third
        if head.startswith("\ufeff".encode(codec)):
            return codec
    if given and given.startswith(("utf-16", "utf-32")):  # in which any bytes may be text
        return given if given.endswith(("le", "be")) else f"{given}-le"
    # UTF-16 without a mark: spaces and Latin letters put their zero bytes on one side only.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if (has_zeros := even + odd > max(len(head) // 100, 1)) and min(even, odd) <= max(even, odd) // 20:
        text = head.decode(codec := "utf-16-be" if even > odd else "utf-16-le", "ignore")
        if sum(map(text.count, " \t\n")) >= len(text) // 100 and not _is_binary(text):  # or it is 16-bit numbers
            return codec
    text = head.decode(errors="surrogateescape")
    if has_zeros or _is_binary(text):
        raise NotTextError(f"{path} is not text. Unpack an archive, and export other data as JSON Lines or Parquet.")
    if given:  # text in another encoding is all but never valid UTF-8
        while head and head.isascii():
            head = stream.read(_HEAD)
        text, _ = codecs.utf_8_decode(head + stream.read(_HEAD), "surrogateescape")  # leaves out a cut character
        return given if text.isascii() or _ESCAPED.search(text) else "utf-8"
    # Western languages have an accent here and there. Long runs of high bytes are Cyrillic, Greek, Chinese...
    if sum(map(len, re.findall("[\udc80-\udcff]{4,}", text))) > len(text) // 20:
        raise EncodingError(f"{path} is not UTF-8, UTF-16 or Windows-1252. Convert it: `iconv -f ENCODING -t UTF-8`.")
    return "utf-8"


def _is_binary(text: str) -> bool:
    """A pickle or a database of long strings is nearly all text, but not at its start. Text may have a stray byte."""
    controls, escaped = (len(pattern.findall(text[:_MAGIC])) for pattern in (_CONTROL, _ESCAPED))
    return controls > (0 if escaped else 1) or len(_CONTROL.findall(text)) > len(text) // 50 + 1
