"""Formulas without a saved result, as scripts write them. The workbook's reader takes them for empty cells."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import IO, NamedTuple
from xml.etree import ElementTree

WORKBOOK, RELATIONS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
UNSAVED = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>]*)>\s*<f\b[^>]*(?:/>|>[^<]*</f>)\s*(<v ?/>|<v></v>)?\s*</c>')


class Address(NamedTuple):
    """Where a cell lies in its sheet."""

    row: int  # from 0
    field: int
    name: str  # such as B7


def unsaved_formulas(stream: IO[bytes], sheet: str) -> Iterator[Address]:
    """Yield the cells of an xlsx sheet that have a formula but no result, from the top. Other kinds give none."""
    if not zipfile.is_zipfile(stream):
        return
    with zipfile.ZipFile(stream) as archive:
        part = _part(archive, sheet)
        text = archive.read(part) if part in archive.namelist() else b""
    if b"</f>" not in text:
        return
    for letters, digits, attributes, empty_result in UNSAVED.findall(text):
        if not (empty_result and b't="str"' in attributes):  # that result is the empty text
            yield Address(int(digits) - 1, _field(letters), (letters + digits).decode())


def _part(archive: zipfile.ZipFile, sheet: str) -> str:
    """Return the name of the sheet's own file in the archive."""
    if not {WORKBOOK, RELATIONS} <= set(archive.namelist()):
        return ""
    targets = {each.get("Id"): each.get("Target", "") for each in ElementTree.fromstring(archive.read(RELATIONS))}
    for element in ElementTree.fromstring(archive.read(WORKBOOK)).iterfind(".//{*}sheet"):
        if element.get("name") == sheet:
            relation = next((value for key, value in element.items() if key.endswith("}id")), "")
            return posixpath.join("/xl", targets.get(relation, "")).lstrip("/")
    return ""


def _field(letters: bytes) -> int:
    """Return the position, from 0, of the column with these letters."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1
