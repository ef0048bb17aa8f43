"""Users' text as Markdown that shows it as it is."""

import re

from polareval.findings.formats import printable

# Markup; an underscore that is not within a word; and what would make a link or an emoji.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|(?<=GH)-", re.IGNORECASE)
# GitHub finds mentions and references after it has read the escapes, so these need an invisible break.
_REFERENCE = re.compile(r"(@|#|GH\\-)(?=\w)", re.IGNORECASE)
_LIST_ITEM = re.compile(r"^\s*(\d+(?=[.)](\s|$))|(?=[-+=]+(\s|$)))")


def escaped(value: object) -> str:
    text = _REFERENCE.sub(r"\1&#8203;", _MARKUP.sub(r"\\\g<0>", printable(value)))
    return _LIST_ITEM.sub(r"\1\\", text)
