"""Lines of a text file, whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from paribus.data.io.errors import DataError

MAX_LINE = 1 << 28  # characters
READ_AS_WINDOWS_1252 = "lines read as Windows-1252"

_HEAD = 1 << 16
_TAR, _TAR_AT = (b"ustar\0", b"ustar  \0"), 257  # POSIX's mark and GNU's
_BOMS = {  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# "surrogateescape" turns each byte that is not UTF-8 into one of these.
_ESCAPED = re.compile("[\udc80-\udcff]")
_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}


class NotTextError(DataError):
    """A file that holds no text at all. Inside a folder it is skipped."""


class EncodingError(DataError):
    """A file whose encoding cannot be told."""


def read_lines(path: Path, notes: Counter[str], encoding: str | None = None) -> Iterator[str]:
    """Lines without their ends. `encoding` is that of a file that has no BOM and is not plainly UTF-8.

    Without it, bytes that are not UTF-8 are read as Windows-1252, which includes Latin-1's letters.
    """
    with decompressed(path) as stream:
        codec = _encoding(path, stream, encoding)
    with decompressed(path) as stream:
        errors = "surrogateescape" if codec == "utf-8" and not encoding else "strict"
        for line in _lines(path, io.TextIOWrapper(stream, codec, errors, newline="")):
            if len(line) > MAX_LINE:
                raise DataError(f"{path} has a line of more than {MAX_LINE:,} characters. Break it into lines.")
            if not line.isascii():
                line = line.removeprefix("\ufeff")  # on any line, because files get concatenated
                if _ESCAPED.search(line):
                    notes[READ_AS_WINDOWS_1252] += 1
                    line = line.translate(_WINDOWS_1252)
            yield line


def _lines(path: Path, text: io.TextIOWrapper) -> Iterator[str]:
    """CR CR LF is one line end: Windows makes it of a CR LF that is written in text mode."""
    after_cr = False
    try:
        while line := text.readline(MAX_LINE + 2):
            is_same_end, after_cr = after_cr and line == "\r\n", line[-1] == "\r"
            line = line.rstrip("\r\n")
            if not is_same_end:
                yield line
    except UnicodeError as error:
        raise DataError(
            f"{path} is not all {text.encoding}: {error}. Check its encoding, and that it was copied whole."
        ) from error


def is_compressed(path: Path) -> bool:
    return _opener(path) is not None


def _open_zstd(path: Path) -> Any:
    import pyarrow  # unlike the zstandard package's reader, it notices a truncated file

    return pyarrow.CompressedInputStream(path.open("rb"), "zstd")


_OPENERS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _open_zstd,
}


def _opener(path: Path) -> Callable[[Path], Any] | None:
    with path.open("rb") as file:
        magic = file.read(16)
    return next((opener for pattern, opener in _OPENERS.items() if re.match(pattern, magic)), None)


@contextmanager
def decompressed(path: Path) -> Iterator[Any]:
    try:
        opener = _opener(path)
        with opener(path) if opener else path.open("rb") as stream:
            yield stream
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {error}. Check that it is readable and was copied whole.") from error


def _encoding(path: Path, stream: Any, given: str | None) -> str:
    head = stream.read(_HEAD)
    if head.startswith(_TAR, _TAR_AT):
        raise DataError(f"{path} is a tar archive. Unpack it with `tar xf`, and give its files in its place.")
    for bom, encoding in _BOMS.items():
        if head.startswith(bom):
            return encoding
    if given and given.startswith(("utf-16", "utf-32")):  # in which any bytes may be text
        return given if given.endswith(("le", "be")) else f"{given}-le"
    if head.count(0) > len(head) // 100:
        # UTF-16 without a mark: spaces and Latin letters put their zero bytes on one side only.
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if min(even, odd) > max(even, odd) // 20:
            raise NotTextError(f"{path} is not text. If it is an archive, unpack it.")
        return "utf-16-be" if even > odd else "utf-16-le"
    text = _as_utf_8(head)
    if len(re.findall("[\x00-\x08\x0e-\x19]", text)) > len(text) // 50 + 1:
        raise NotTextError(f"{path} is not text. If it is an archive, unpack it.")
    if given:  # text in another encoding is all but never valid UTF-8
        text = _as_utf_8(_past_ascii(head, stream))
        return given if text.isascii() or _ESCAPED.search(text) else "utf-8"
    # Western languages have an accent here and there. Long runs of high bytes are Cyrillic, Greek, Chinese...
    if sum(map(len, re.findall("[\udc80-\udcff]{4,}", text))) > len(text) // 20:
        raise EncodingError(f"{path} is not UTF-8, UTF-16 or Windows-1252. Convert it: `iconv -f ENCODING -t UTF-8`.")
    return "utf-8"


def _as_utf_8(block: bytes) -> str:
    """A full block may stop inside a character."""
    return codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(block, final=len(block) < _HEAD)


def _past_ascii(block: bytes, stream: Any) -> bytes:
    """A block from the first byte that can tell encodings apart, however late it comes."""
    while block and block.isascii():
        block = stream.read(_HEAD)
    block = block.lstrip(bytes(range(128)))
    return block + bytes(stream.read(_HEAD - len(block)))
