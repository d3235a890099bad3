"""The outputs are those on record. Other processors round differently, so numbers need only be close."""

import json
import re

import pytest
from golden.cases import CASES, RECORD, output

NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
EXPECTED = json.loads(RECORD.read_text(encoding="utf-8"))


def parted(lines):
    text = " ".join(lines)
    return re.sub(NUMBER, "0", text).split(), [float(each) for each in re.findall(NUMBER, text)]


@pytest.mark.parametrize("name", CASES)
def test_the_output_is_as_recorded(name):
    (words, numbers), (old_words, old_numbers) = parted(output(name)), parted(EXPECTED[name])
    assert words == old_words
    assert numbers == pytest.approx(old_numbers, rel=2e-3, abs=1e-9)
