"""The errors that users can mend, and the wording that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches

_LONGEST = 100  # letters of a value in a message


class PolarevalError(Exception):
    """Something in the data, the arguments or the setup that the user can put right."""


class NeedsRows(PolarevalError):
    """A result that cannot be had from tallies, asked of rows that stay on a cluster."""


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the values as a phrase such as `"a", "b" and "c"`, cut short after `most`."""
    quoted = [f'"{text[:_LONGEST]}…"' if len(text) > _LONGEST else f'"{text}"' for text in map(str, values)]
    if len(quoted) > most:
        quoted[most:] = [f"{len(quoted) - most:,} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]])) or "nothing"


def unknown(kind: str, name: object, known: Iterable[str]) -> PolarevalError:
    """The error for a name that does not exist, with the nearest one that does."""
    folded = {option.casefold(): option for option in known if not option.startswith("__")}
    nearest = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f'Did you mean "{folded[nearest[0]]}"?' if nearest else f"Choose from {listing(folded.values(), 12)}."
    return PolarevalError(f'There is no {kind} "{name}". {hint}')
