"""The columns that partitioned Parquet keeps in the names of its folders, such as site=Elm or year=2021."""

import os
import re
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

Constant = int | float | str | None

NO_VALUE = ("", "__HIVE_DEFAULT_PARTITION__")
WHOLE = re.compile(r"-?\d{1,18}")
DECIMAL = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")


def folder_columns(given: str, paths: list[str]) -> list[dict[str, Constant]]:
    """Return for each file of the folder or pattern that was given the values that its folders name."""
    depth = len(_root(given))
    texts = [_named_values(Path(path).parent.parts[depth:]) for path in paths]
    names = {name for own in texts for name in own}
    types = {name: _type_of({own[name] for own in texts if name in own} - {*NO_VALUE}) for name in names}
    return [{name: None if text in NO_VALUE else types[name](text) for name, text in own.items()} for own in texts]


def _root(given: str) -> list[str]:
    """Return the folders that all the files share by the user's choice. They are no part of the data."""
    parts = Path(given).parts
    return list(parts if os.path.isdir(given) else takewhile(lambda part: not set(part) & set("*?["), parts))


def _named_values(folders: tuple[str, ...]) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(name): unquote(value) for name, equals, value in pairs if name and equals}


def _type_of(texts: set[str]) -> type:
    """Return a type of number for these values, or str if that would make one of two folders, such as 7 and 007."""
    for kind, pattern in ((int, WHOLE), (float, DECIMAL)):
        if all(map(pattern.fullmatch, texts)) and len(set(map(kind, texts))) == len(texts):
            return kind
    return str
