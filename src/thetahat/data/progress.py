"""A progress bar for work that turns out to be slow."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

PATIENCE = 0.5  # seconds before a bar is worth showing


def tracked(iterable: Iterable[Item], total: int | None, title: str) -> Iterator[Item]:
    """Yield the items, with a bar on standard error if that is a terminal. The bar goes when they end."""
    items = iter(iterable)
    is_watched = sys.stderr is not None and sys.stderr.isatty()
    deadline = time.monotonic() + PATIENCE
    for done, item in enumerate(items, 1):
        yield item
        if is_watched and done != total and time.monotonic() > deadline:
            yield from _with_bar(items, done, total, title)


def _with_bar(items: Iterator[Item], done: int, total: int | None, title: str) -> Iterator[Item]:
    """Yield the rest of the items under a bar, which starts at `done`."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(title), total=total, completed=done)
        for item in items:
            yield item
            bar.advance(task)
