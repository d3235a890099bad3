"""Column names that Python's parser would refuse or alter, such as yield, m², µg and Sepal.Length."""

import keyword
import re
import unicodedata
from collections.abc import Callable

TOKEN = re.compile(
    r"""
    (?P<string> "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' )
    | `(?P<quoted> [^`]* )`
    | (?P<number> (?:\d[\d_]*\.?\d* | \.\d+) (?:[eE][-+]?\d+)? (?![\w.]) )
    | (?P<operator> %in% )
    | (?P<function> [\w.]+ (?=\s*\() | (?:np|numpy|contr)\.\w+ | \.(?![\w.]) )
    | (?P<bare> [\w.]+ )
    """,
    re.VERBOSE,
)
LITERALS = ("True", "False", "None")


def is_plain(name: str) -> bool:
    """Return whether Python reads this name as it is written."""
    return name.isidentifier() and not keyword.iskeyword(name) and unicodedata.normalize("NFKC", name) == name


def respell_odd_names(text: str, spelling: Callable[[str], str]) -> str:
    """Return the text with `spelling(name)` in the place of each name that is not plain, bare or in backticks."""

    def respell(token: re.Match[str]) -> str:
        name = token["quoted"] if token["bare"] is None else token["bare"]
        if name is None or is_plain(name) or token["bare"] in LITERALS:
            return token[0]
        return spelling(name)

    return TOKEN.sub(respell, text)


def as_python(text: str) -> str:
    """Return an expression that Python can parse, with odd and quoted names written as Q("...")."""
    text = respell_odd_names(text, lambda name: f"Q({name!r})")
    return TOKEN.sub(lambda token: token[0] if token["quoted"] is None else f"Q({token['quoted']!r})", text)


class Aliases:
    """Plain stand-ins for the odd names of one formula, so that formulaic can parse it."""

    def __init__(self) -> None:
        self._aliases: dict[str, str] = {}

    def hide(self, text: str) -> str:
        """Return the text with an alias in the place of each odd name."""
        return respell_odd_names(text, lambda name: self._aliases.setdefault(name, f"_column{len(self._aliases)}_"))

    def reveal(self, text: str, spelling: Callable[[str], str] = str) -> str:
        """Return the text with `spelling(name)` in the place of each alias."""
        names = {alias: name for name, alias in self._aliases.items()}
        return re.sub(r"\b_column\d+_\b", lambda alias: spelling(names.get(alias[0], alias[0])), text)
