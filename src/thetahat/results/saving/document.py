"""The file around a saved model: strict JSON with a version and a checksum, written atomically."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from thetahat.errors import DataError
from thetahat.results.saving.nodes import Fields

FORMAT, VERSION = "thetahat", 2
MOST_BYTES, DEEPEST = 2**30, 32


def checksum(content: object) -> str:
    """Return a hash of the content and not of its layout, so that new line endings do no harm."""
    return hashlib.sha256(json.dumps(content, separators=(",", ":"), allow_nan=False).encode()).hexdigest()


def write(content: Fields, path: str | os.PathLike[str]) -> None:
    """Write the content inside its header, and see that it has reached the disk."""
    if _is_too_deep(content):
        raise DataError(f"A saved model may be nested {DEEPEST} deep, and this one's labels are nested deeper.")
    whole = {"format": FORMAT, "version": VERSION, "sha256": checksum(content), "model": content}
    data = "".join([*_laid_out(whole, ""), "\n"]).encode(errors="backslashreplace")
    if len(data) > MOST_BYTES:
        raise DataError(f"The file would have {len(data):,} bytes; a saved model may have {MOST_BYTES:,}.")
    with replacing(_path(path)) as scratch, scratch.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def _bytes_of(path: str | os.PathLike[str]) -> bytes:
    """Return a file's bytes, without reading one that is too large."""
    try:
        with _path(path).open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            data = b"" if size > MOST_BYTES else stream.read(size or MOST_BYTES + 1)  # a pipe has no size
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if max(size, len(data)) > MOST_BYTES:
        raise DataError(f"{path} is too large: a saved model may have {MOST_BYTES:,} bytes.")
    return data


def read(path: str | os.PathLike[str]) -> object:
    """Return a file's content, once its format, version, depth and checksum are found right."""
    data = _bytes_of(path)
    too_deep = DataError(f"{path} is nested more than {DEEPEST} deep, which no saved model is.")
    try:
        whole = json.loads(data)
        if not isinstance(whole, dict) or whole.get("format") != FORMAT:
            raise ValueError(f'it lacks "format": "{FORMAT}"')
        found = checksum(whole.get("model"))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise DataError(f"{path} is not a saved model, or is damaged: {error}.") from None
    if type(version := whole.get("version")) is not int or version < 1:
        raise DataError(f"{path} is damaged: it has no format version.")
    if version > VERSION:
        raise DataError(f"{path} has format version {version}, and this thetahat reads up to {VERSION}. Upgrade it.")
    if _is_too_deep(whole.get("model")):
        raise too_deep
    if found != whole.get("sha256"):
        raise DataError(f"{path} is damaged, or was edited: its checksum does not match.")
    return whole.get("model")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a scratch file that takes the target's place only once it is whole."""
    real = Path(os.path.realpath(target))
    if real.exists() and not real.is_file():
        raise DataError(f"Cannot write {target}: it is not a regular file.")
    scratch = real.with_name(f".{real.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        scratch.touch(exist_ok=False)
        if real.exists():
            shutil.copymode(real, scratch)
        yield scratch
        scratch.replace(real)
    except OSError as error:
        raise DataError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def _path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"The path is a {type(path).__name__}; it must be the name of a file.")
    return Path(path)


def _is_too_deep(content: object) -> bool:
    """Return whether objects and lists are nested more than `DEEPEST` deep. It goes by levels, so cannot overflow."""
    level = [content]
    for _ in range(DEEPEST):
        boxes = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [each for box in boxes for each in box if isinstance(each, dict | list)]
    return bool(level)


def _laid_out(value: object, indent: str) -> Iterator[str]:
    """Yield the pieces of the JSON text, which has a line for each field and each array on one line."""
    if isinstance(value, dict) and value:
        for at, (name, each) in enumerate(value.items()):
            yield f"{',' if at else '{'}\n{indent}  {json.dumps(name, ensure_ascii=False)}: "
            yield from _laid_out(each, f"{indent}  ")
        yield f"\n{indent}}}"
    else:
        yield json.dumps(value, ensure_ascii=False, allow_nan=False)
