"""Notice that a memory-mapped file has changed. Reading on would give other tokens, or a bus error past its new end."""

from dataclasses import dataclass
from pathlib import Path

from paribus.data.io.errors import DataError


@dataclass(frozen=True)
class Stamp:
    """A file as it was when it was opened."""

    path: Path
    inode: int
    size: int
    modified: int  # nanoseconds

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns)

    def check(self, *, is_cache: bool = False) -> None:
        """A cache may be deleted or built again, since that leaves the mapped file as it was."""
        try:
            status = self.path.stat()
        except OSError as error:
            if is_cache:
                return
            raise self._error(f"went out of reach ({str(error.strerror).lower()})") from error
        if is_cache and status.st_ino != self.inode:
            return
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise self._error("changed")

    def _error(self, what: str) -> DataError:
        return DataError(
            f"{self.path} {what} while it was in use. Once the corpus is whole and nothing writes to it, "
            "run the command again: it verifies the corpus and resumes from the last checkpoint."
        )
