"""Visitors' files: whose each one is, and how long it stays."""

import collections
import contextlib
import os
import secrets
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from faceshell.worker.limits import KEPT_SECONDS

SWEEP_SECONDS = 60


class Store:
    """A folder that only this user can read. Gradio takes it as its cache, so it serves files there in place."""

    def __init__(self, public: Iterable[Path]):
        """Anyone may fetch what lies at or under a `public` path."""
        parent = Path(os.environ.get("GRADIO_TEMP_DIR") or tempfile.gettempdir())
        parent.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="faceshell-", dir=parent)).resolve()
        self.public = {path.resolve() for path in public}
        self._owners = collections.defaultdict[Path, set[str | None]](set)
        self._held, self._lock = collections.Counter[Path](), threading.Lock()

    def grant(self, path: str | Path, visitor: str | None) -> Path:
        """For a visitor without a cookie, the path itself is the secret."""
        with self._lock:
            self._owners[Path(path).resolve()].add(visitor)
        return Path(path)

    def new_folder(self, visitor: str | None) -> Path:
        (folder := self.folder / secrets.token_hex(16)).mkdir()
        return self.grant(folder, visitor)

    def permits(self, path: object, visitor: str | None) -> bool:
        if not isinstance(path, str) or "\0" in path or not Path(path).is_absolute():
            return False
        file = Path(os.path.realpath(path))
        return any(
            each in self.public or self._owners.get(each, set()) & {visitor, None} for each in (file, *file.parents)
        )

    def size(self) -> int:
        return sum(status.st_size for _, status in self._contents())

    @contextlib.contextmanager
    def holding(self, *paths: Path) -> Iterator[None]:
        """A job's files stay for as long as it waits and runs."""
        with self._lock:
            self._held.update(paths)
        try:
            yield
        finally:
            with self._lock:
                self._held -= collections.Counter(paths)

    def sweep(self, now: float) -> None:
        with self._lock:
            for path, status in self._contents():
                if status.st_mtime + KEPT_SECONDS < now and not self._held.keys() & {path, *path.parents}:
                    with contextlib.suppress(OSError):  # a folder with newer files
                        path.rmdir() if path.is_dir() else path.unlink()
            for path in [path for path in self._owners if not path.exists()]:
                del self._owners[path]

    def _contents(self) -> Iterator[tuple[Path, os.stat_result]]:
        for folder, folders, files in os.walk(self.folder, topdown=False):
            for path in (Path(folder, name) for name in files + folders):
                with contextlib.suppress(FileNotFoundError):
                    yield path, path.lstat()
