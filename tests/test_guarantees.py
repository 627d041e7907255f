"""The page of guarantees rests on tests that exist."""

import re

from tests.cluster import ROOT

PAGE = (ROOT / "docs" / "guarantees.md").read_text(encoding="utf-8")
NAMED = re.compile(r"`(test_\w+)`")


def test_each_test_that_the_guarantees_name_exists():
    sources = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "tests").rglob("test_*.py"))
    assert not set(NAMED.findall(PAGE)) - set(re.findall(r"def (test_\w+)", sources))


def test_each_guarantee_names_a_test():
    _, *sections = PAGE.split("\n## ")
    assert sections
    assert not [section.partition("\n")[0] for section in sections if not NAMED.search(section)]
