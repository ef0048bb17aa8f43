"""Take secrets from the environment, and keep them out of everything that is shown or stored."""

import logging
import os
import re
from pathlib import Path
from urllib.parse import unquote

from polareval.errors import PolarevalError

log = logging.getLogger(__name__)

# The grammar of systemd's EnvironmentFile=, in systemd.exec(5). Only at the start of a value do quotes count.
_QUOTED = r"""(?:'([^']*)'|"((?:\\.|[^"\\])*)")[ \t]*"""
_SETTING = re.compile(
    rf"^[ \t]*(?:export[ \t]+)?(?P<name>[A-Za-z_]\w*)[ \t]*=[ \t]*"
    rf"(?P<quoted>(?:{_QUOTED})*)(?P<bare>(?:\\.|[^\\\n])*?)[ \t]*$",
    re.MULTILINE | re.DOTALL | re.ASCII,
)


def load_env_file(path: Path) -> None:
    """Set the variables in a file of NAME=value lines. Without the file, an audit still does what it can."""
    try:
        text = path.expanduser().read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        log.warning('Cannot read "%s": %s.', path, error.strerror)
        return
    if "\0" in text:
        log.warning('"%s" is not UTF-8 text.', path)
        return
    for setting in _SETTING.finditer(text):
        pieces = re.findall(_QUOTED, setting["quoted"], re.DOTALL)
        quoted = "".join(single + re.sub(r'\\(?:\n|(["\\`$]))', r"\1", double) for single, double in pieces)
        os.environ[setting["name"]] = quoted + re.sub(r"\\(?:\n|(.))", r"\1", setting["bare"])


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
