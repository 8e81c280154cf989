"""The folder for what is kept between runs, and safe ways for processes to share a file in it."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def folder() -> Path:
    """ANYGEMM_CACHE_DIR, else the platform's folder. It may not exist yet."""
    if setting := os.environ.get("ANYGEMM_CACHE_DIR"):
        return Path(setting)
    import platformdirs

    return platformdirs.user_cache_path("anygemm", appauthor=False)


def compiled(kind: str, key: object, build: Callable[[], bytes]) -> bytes:
    """What `build` gives, or gave for that key. An entry is a digest of both, and then the code.

    Processes that race write the same bytes, each in one step, so they need no lock.
    """
    name = hashlib.sha256(repr(key).encode())
    path, size = folder() / kind / name.hexdigest()[:40], name.digest_size
    with suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(name.digest() + entry[size:]).digest() == entry[:size]:
            return entry[size:]
    code = build()
    # A folder that cannot be written only costs the next run its time.
    with suppress(OSError):
        write(path, hashlib.sha256(name.digest() + code).digest() + code)
    return code


def write(path: Path, data: bytes) -> None:
    """Replace a file in one step, so that a reader finds all of the old one or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.draft")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def built(kind: str, key: object, build: Callable[[], bytes]) -> bytes:
    """`build`, once for each key. An entry is the digest of its key and bytes, then the bytes.

    Processes that race write the same bytes, each in one step, so they need no lock.
    """
    name = hashlib.sha256(repr(key).encode()).digest()
    path = folder() / kind / name.hex()[:40]
    with suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(name + entry[len(name) :]).digest() == entry[: len(name)]:
            return entry[len(name) :]
    data = build()
    # A folder that cannot be written only costs the next run its time.
    with suppress(OSError):
        write(path, hashlib.sha256(name + data).digest() + data)
    return data


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep out other writers of the files beside `path`. A process that dies lets go."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(".lock").open("wb") as file:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
            try:
                yield
            finally:
                msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
            yield
