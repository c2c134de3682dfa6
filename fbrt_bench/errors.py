"""The errors that reach a user as one message, without a traceback."""

import difflib
from collections.abc import Iterable

_ALL_LISTED, _NEAREST = 10, 4


class BadInputError(Exception):
    """Input that cannot be used. The message says where, what is wrong, and what to do."""


class AbsentDataError(BadInputError):
    """A split, or all of its images, is not on this machine."""


class JobError(Exception):
    """A job had valid input, but could not be done."""


class MissingError(JobError):
    """A job could not start, because something that it needs is missing."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Name the choice that `word` most likely misspells, or else the few that are nearest."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[close[0]]}'?"
    if len(by_folded) <= _ALL_LISTED:
        return f"Choose from: {', '.join(by_folded.values())}."
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=_NEAREST, cutoff=0)
    return (
        f"The nearest of {len(by_folded):,} choices are {', '.join(by_folded[n] for n in nearest)}."
    )
