"""Take secrets from the environment, and keep them out of everything that is shown or stored."""

import os
import re
from urllib.parse import unquote

from polareval.errors import PolarevalError


def secret(variable: str) -> str:
    if value := os.environ.get(variable, "").strip():
        return value
    raise PolarevalError(f"The environment variable {variable} is not set.")


def redacted(text: str, url: str) -> str:
    """The text without the URL's credentials, or any word of them.

    A password with a stray @, / or % is cut up by the driver, which then quotes the pieces in its error
    as a host, a port or a bad escape. Hiding only the whole password would let those through.
    """
    user, _, rest = url.partition("://")[2].rpartition("@")
    hidden = " ".join([user, *re.findall(r"(?i)(?:password|secret|token|key)=(.*)", url)])
    if re.match(r"[^/?\[]*:(?!\d*([/?,]|$))", rest):  # what follows the colon is no port: the @ was left out
        hidden += f" {rest}"
    words = {word for form in (hidden, unquote(hidden)) for word in re.findall(r"[^\W_]+", form.casefold())}
    return re.sub(r"[^\W_]+", lambda word: "***" if word[0].casefold() in words else word[0], text)
