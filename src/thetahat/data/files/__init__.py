"""Data files as tables, whole or in blocks."""

from thetahat.data.files.blocked import FileTable
from thetahat.data.files.opening import open_file

__all__ = ["FileTable", "open_file"]
