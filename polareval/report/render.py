"""Lay a report out as HTML, PDF, Markdown or JSON."""

import base64
import contextlib
import io
import logging
import mimetypes
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from polareval.errors import PolarevalError, unknown
from polareval.findings import formats
from polareval.findings.wording import listed, spoken
from polareval.report import markdown, style
from polareval.report.json_form import as_json

if TYPE_CHECKING:
    from polareval.report.document import Report

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parent.parent
# The wheel ships the folder inside the package; a checkout has it alongside.
TEMPLATES = next(folder for folder in (_PACKAGE / "templates", _PACKAGE.parent / "templates") if folder.is_dir())
PAPERS = {"a4": "A4", "letter": "Letter"}
FORMATS = {".html": "html", ".htm": "html", ".pdf": "pdf", ".md": "markdown", ".json": "json"}
COMMENT_LIMIT = 65_536  # characters in a comment on GitHub
_FILTERS = (
    formats.number,
    formats.decimals,
    formats.signed,
    formats.count,
    formats.percent,
    formats.cutoff,
    formats.p_value,
    formats.span,
)
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")


@dataclass(frozen=True)
class Edition:
    """A report under a title, on a size of paper and in a house style."""

    title: str
    report: "Report"
    paper: str = "A4"
    templates: Path | None = None

    def content(self, form: str) -> bytes:
        if form == "pdf":
            return pdf(self.html)
        if form == "json":
            return as_json(self.title, self.report).encode()
        return (self.markdown if form == "markdown" else self.html).encode()

    @cached_property
    def html(self) -> str:
        return page("report.html.j2", {"title": self.title, "report": self.report}, self.paper, self.templates)

    @property
    def markdown(self) -> str:
        """As many of the sections as fit a comment on a pull request."""
        anchors = list(self.report.sections)
        while True:
            values = {"title": self.title, "report": self.report, "anchors": anchors}
            text = page("report.md.j2", values, self.paper, self.templates)
            if len(text) <= COMMENT_LIMIT or not anchors:
                return text
            anchors.pop()


def check(paths: Iterable[Path], paper: str = "A4", templates: str | Path | None = None) -> None:
    """Refuse what cannot be written, before any long work is done."""
    if paper.lower() not in PAPERS:
        raise unknown("paper size", paper, PAPERS.values())
    if templates is not None and not Path(templates).is_dir():
        raise PolarevalError(f'There is no template folder "{templates}".')
    for path in paths:
        if path.suffix.lower() == ".pdf":
            _weasyprint()
        elif path.suffix.lower() not in FORMATS:
            raise PolarevalError(f'Cannot tell what to write to "{path}": end its name in .html, .pdf, .md or .json.')


def page(template: str, context: Mapping[str, Any], paper: str = "A4", templates: str | Path | None = None) -> str:
    """Render a template. A file in the user's folder replaces ours, and can extend `polareval/NAME`."""
    ours = jinja2.FileSystemLoader(TEMPLATES)
    theirs = [] if templates is None else [jinja2.FileSystemLoader(templates, encoding="utf-8-sig")]
    html = not template.endswith(".md.j2")
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*theirs, jinja2.PrefixLoader({"polareval": ours}), ours]),
        autoescape=html,
        undefined=jinja2.StrictUndefined,
        finalize=_displayed if html else _written,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {form.__name__: form for form in _FILTERS} | {
        "headings": _headings,
        "spoken": spoken,
        "listed": listed,
        "asdict": asdict,
    }
    environment.globals |= {
        "paper": PAPERS[paper.lower()],
        "tint": style.tint,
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
    text = formats.printable(value)
    # Left-to-right marks at a name's end stop Arabic or Hebrew from drawing what follows to its other side.
    return re.sub("(?=”)|(?= = )", "\u200e", text) if _RIGHT_TO_LEFT.search(text) else text


def _written(value: object) -> str:
    """The same for Markdown, where what is marked as safe is already escaped."""
    return value if isinstance(value, Markup) else markdown.escaped(value)


def _headings(html: str) -> list[tuple[str, Markup]]:
    """The id and text of each section, so that sections added by a template join the contents."""
    return [(anchor, Markup(text)) for anchor, text in re.findall(r'<h2 id="([\w-]+)"[^>]*>(.*?)</h2>', html)]


def _data_url(path: Path) -> str:
    try:
        content = base64.b64encode(path.read_bytes()).decode()
    except OSError as error:
        raise PolarevalError(f'Cannot embed "{path}": {error.strerror}.') from error
    return f"data:{mimetypes.guess_type(path)[0] or 'application/octet-stream'};base64,{content}"
