"""The pages of the manual, and the code in them."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
NEEDS = re.compile(r"# .*needs (a GPU|a cluster|the full data|minutes)")


def tokens(page):
    for token in MarkdownIt().enable("table").parse(page.read_text("utf-8")):
        yield token
        yield from token.children or ()


def blocks(page):
    """(language, text) of each block of code."""
    return [(token.info, token.content) for token in tokens(page) if token.type == "fence"]


def installs(page):
    """The lines that make an environment, which test_install.py runs."""
    lines = (line for kind, text in blocks(page) if kind == "sh" for line in text.splitlines())
    return [line for line in lines if "pip install" in line]
