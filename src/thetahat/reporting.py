"""The public address of `report`."""

from thetahat.report.html import report

__all__ = ["report"]
