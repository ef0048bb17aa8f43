"""Fill a template and turn the page into HTML or PDF bytes."""

import base64
import contextlib
import io
import logging
import mimetypes
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2
from markupsafe import Markup

from polareval.errors import PolarevalError, unknown
from polareval.report import style
from polareval.report.wording import listed, spoken

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent.parent
# The wheel ships the folder inside the package; a checkout has it alongside.
TEMPLATES = next(folder for folder in (_PACKAGE / "templates", _PACKAGE.parent / "templates") if folder.is_dir())
PAPERS = {"a4": "A4", "letter": "Letter"}
_FORMATS = (style.number, style.signed, style.count, style.percent, style.cutoff, style.p_value, style.span)
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")


def check(paths: Iterable[Path], paper: str = "A4", templates: str | Path | None = None) -> None:
    """Refuse what cannot be written, before any long work is done."""
    if paper.lower() not in PAPERS:
        raise unknown("paper size", paper, PAPERS.values())
    if templates is not None and not Path(templates).is_dir():
        raise PolarevalError(f'There is no template folder "{templates}".')
    for path in paths:
        if path.suffix.lower() == ".pdf":
            _weasyprint()
        elif path.suffix.lower() not in (".html", ".htm"):
            raise PolarevalError(f'Cannot tell what to write to "{path}": end its name in .html or .pdf.')


def page(template: str, context: Mapping[str, Any], paper: str = "A4", templates: str | Path | None = None) -> str:
    """Render a template. A file in the user's folder replaces ours, and can extend `polareval/NAME`."""
    ours = jinja2.FileSystemLoader(TEMPLATES)
    theirs = [] if templates is None else [jinja2.FileSystemLoader(templates, encoding="utf-8-sig")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*theirs, jinja2.PrefixLoader({"polareval": ours}), ours]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_displayed,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {form.__name__: form for form in _FORMATS} | {
        "headings": _headings,
        "spoken": spoken,
        "listed": listed,
    }
    environment.globals |= {
        "paper": PAPERS[paper.lower()],
        "embed": lambda name: _data_url(Path(templates or TEMPLATES) / name),
    }
    try:
        return environment.get_template(template).render(context)
    except jinja2.TemplateError as error:
        if templates is None:
            raise
        place = f" ({error.name}, line {error.lineno})" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        cause = f'there is no "{error.name}"' if isinstance(error, jinja2.TemplateNotFound) else error.message
        raise PolarevalError(f'Cannot use the templates in "{templates}"{place}: {cause}') from error


def files(html: str, paths: Sequence[Path]) -> dict[Path, bytes]:
    """The content of each path, by its suffix, ready for `write_whole`."""
    printed = {path for path in paths if path.suffix.lower() == ".pdf"}
    document = pdf(html) if printed else b""
    return {path: document if path in printed else html.encode() for path in paths}


def pdf(html: str) -> bytes:
    """Print a page, reading no file and fetching no address that it names."""
    weasyprint = _weasyprint()
    log.info("Laying out the PDF")
    lacking: list[logging.LogRecord] = []

    def keep(record: logging.LogRecord) -> bool:
        if ".notdef" in str(record.msg):
            lacking.append(record)
        return record not in lacking

    weasyprint.LOGGER.addFilter(keep)
    try:
        fetcher = weasyprint.urls.URLFetcher(allowed_protocols={"data"})
        document: bytes = weasyprint.HTML(string=html, url_fetcher=fetcher).write_pdf(pdf_tags=True)
    finally:
        weasyprint.LOGGER.removeFilter(keep)
    if lacking:
        log.warning(
            "No installed font has some of the characters in the PDF, so they show as boxes. "
            "Install fonts for them, such as fonts-noto-core and fonts-noto-cjk."
        )
    return document


def _weasyprint() -> ModuleType:
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints a banner before it raises
            import weasyprint
    except OSError as error:
        raise PolarevalError(
            "A PDF needs the Pango library: apt install libpango-1.0-0 libpangoft2-1.0-0 "
            "libharfbuzz-subset0, or brew install pango. HTML reports work without it."
        ) from error
    module: ModuleType = weasyprint
    return module


def _displayed(value: object) -> object:
    """Every value that a template prints passes through here before it is escaped."""
    if isinstance(value, Markup):
        return value
    text = style.printable(value)
    # Left-to-right marks at a name's end stop Arabic or Hebrew from drawing what follows to its other side.
    return re.sub("(?=”)|(?= = )", "\u200e", text) if _RIGHT_TO_LEFT.search(text) else text


def _headings(html: str) -> list[tuple[str, Markup]]:
    """The id and text of each section, so that sections added by a template join the contents."""
    return [(anchor, Markup(text)) for anchor, text in re.findall(r'<h2 id="([\w-]+)"[^>]*>(.*?)</h2>', html)]


def _data_url(path: Path) -> str:
    try:
        content = base64.b64encode(path.read_bytes()).decode()
    except OSError as error:
        raise PolarevalError(f'Cannot embed "{path}": {error.strerror}.') from error
    return f"data:{mimetypes.guess_type(path)[0] or 'application/octet-stream'};base64,{content}"
