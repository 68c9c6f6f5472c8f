"""The error that the command line reports without a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""


def unknown_choice(what: str, value: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not one of `choices`, with the nearest one suggested."""
    names = list(choices)
    nearest = difflib.get_close_matches(value, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(names)}.")


def abridge(items: Sequence[object], limit: int = 5) -> str:
    """The first few of `items` and a count of the rest, for a message."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"
