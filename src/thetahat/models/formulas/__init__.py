"""Formulas to design columns. formulaic parses them and names the terms; nothing in them is run as Python."""
