"""The exception for invalid input, and suggestions for misspelled names."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_LISTED_CHOICES = 25


class SkerryError(ValueError):
    """Invalid input or settings. The message names the cause and, where possible, the fix."""


def suggest_name(name: str, choices: Iterable[str]) -> str:
    """Return a message clause that suggests the closest of `choices` to `name`, or lists the first ones."""
    choices_by_key = {choice.casefold(): choice for choice in choices}
    if matches := get_close_matches(name.casefold(), choices_by_key, n=1):
        return f"did you mean {choices_by_key[matches[0]]!r}?"
    listed = ", ".join(list(choices_by_key.values())[:_MAX_LISTED_CHOICES])
    return f"choose from {listed}" + (", ..." if len(choices_by_key) > _MAX_LISTED_CHOICES else "")
