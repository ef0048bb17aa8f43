"""Write the cron line, systemd units or GitHub workflow that runs an audit every night."""

import hashlib
import json
import logging
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from datetime import time
from importlib.metadata import distribution
from pathlib import Path

import jinja2

from polareval.audit.config import Config
from polareval.errors import PolarevalError
from polareval.inputs.formats import remote
from polareval.report.render import TEMPLATES

log = logging.getLogger(__name__)


def default_env_file(config: Config) -> Path:
    """Where a scheduled run looks for secrets: away from the config, which is often under git."""
    return Path.home() / ".config" / "polareval" / f"{_slug(config)}.env"


def cron_line(config: Config, at: time, env_file: Path | None = None) -> str:
    """A crontab entry that needs nothing from the environment, and logs into the history folder."""
    words = [*_command(config), *(["--env-file", str(env_file)] if env_file else [])]
    return (
        f"{at.minute} {at.hour} * * * mkdir -p {_cron_word(config.output)}; {' '.join(map(_cron_word, words))} "
        f">> {_cron_word(config.output / 'cron.log')} 2>&1 {_mark(config.path)}"
    )


def edit_crontab(config: Path, line: str | None) -> bool:
    """Put the line in place of this config's entry, or just remove that. Say whether there was one."""
    listed = _crontab("-l")
    if listed.returncode and not re.search(rb"no crontab|No such file", listed.stderr):
        raise PolarevalError(f"Cannot read your crontab: {os.fsdecode(listed.stderr).strip()}")
    before = listed.stdout.removesuffix(b"\n").split(b"\n") if listed.stdout else []
    mark = _mark(config).encode()
    ours = [at for at, entry in enumerate(before) if entry.endswith(mark) and not entry.startswith(b"#")]
    after = [entry for at, entry in enumerate(before) if at not in ours]
    if line:  # in the old place, since the variables set above an entry apply to it
        after.insert(ours[0] if ours else len(after), os.fsencode(line))
    if after != before:
        written = _crontab("-", b"".join(entry + b"\n" for entry in after))
        if written.returncode:
            raise PolarevalError(f"Cannot change your crontab: {os.fsdecode(written.stderr).strip()}")
    return bool(ours)


def systemd_units(config: Config, at: time, env_file: Path | None = None) -> dict[str, str]:
    """A service and its timer, by file name."""
    words = (re.sub(r'(["\\])', r"\\\1", _one_line(word)).replace("%", "%%") for word in _command(config))
    values = {"name": _slug(config), "at": at, "words": list(words)}
    values |= {"env_file": env_file and _one_line(env_file).replace("%", "%%")}
    return {f"polareval-{_slug(config)}.{kind}": _filled(f"systemd.{kind}.j2", values) for kind in ("service", "timer")}


def github_workflow(config: Config, at: time) -> dict[str, str]:
    """A workflow, by file name, that keeps the history in a branch of the repository."""
    root = next((folder for folder in config.path.parents if (folder / ".git").exists()), config.path.parent)
    audit, history = (Path(os.path.relpath(path, root)).as_posix() for path in (config.path, config.output))
    if "${{" in _one_line(audit + history) or history.split("/")[0] in (".", ".."):
        raise PolarevalError("A workflow needs the output folder inside the repository, and no ${{ in a path.")
    source = _installed_from()
    if not source:
        log.warning(
            "Set the repository variable POLAREVAL_SOURCE to where pip finds polareval, such as git+https://..."
        )
    values = {
        "name": _slug(config),
        "at": at,
        "config": f"./{audit}",
        "history": history,
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "pdf": "pdf" in config.formats,
        "extras": ",".join(_extras(config)),
        "source": source,
        "variables": config.variables,
    }
    return {f"polareval-{_slug(config)}.yml": _filled("github.yml.j2", values)}


def _filled(template: str, values: Mapping[str, object]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES / "schedules"),
        variable_start_string="<{",  # {{ is GitHub's
        variable_end_string="}>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["yaml"] = lambda text: json.dumps(text, ensure_ascii=False)
    return environment.get_template(template).render(values)


def _command(config: Config) -> list[str]:
    # -P: a folder named polareval in the home directory, where cron starts, must not be imported.
    return [sys.executable, "-P", "-m", "polareval", "audit", str(config.path), "--catch-up"]


def _extras(config: Config) -> list[str]:
    origins = [config.data, *filter(None, [config.labels])]
    needs = {
        "alerts": config.urls_env,
        "delta": any(remote.is_url(source) for origin in origins for source in origin.sources),
        "postgres": any(origin.url_env for origin in origins),
        "spark": config.data.spark_table,
    }
    return [extra for extra, needed in needs.items() if needed]


def _installed_from() -> str | None:
    """This very commit. Never a name alone: whoever held it on a package index would be handed the secrets."""
    origin = json.loads(distribution("polareval").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin and not origin["url"].startswith("file:"):  # installers leave credentials out of this
        return f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return None


def _cron_word(word: str | Path) -> str:
    """Quote for the shell, and for cron, which reads the line first.

    Cron ends the command at a bare %, and some versions halve a doubled backslash. An escaped % outside
    the quotes, and a backslash just before a closing quote, mean the same with and without cron.
    """
    pieces = filter(None, re.split(r"(%)|(?<=\\)", _one_line(word)))
    return "".join(r"\%" if piece == "%" else shlex.quote(piece) for piece in pieces)


def _one_line(word: str | Path) -> str:
    if re.search(r"[\x00-\x1f]", str(word)):
        raise PolarevalError(f"A scheduler cannot take the control character in {str(word)!r}. Rename it.")
    return str(word)


def _mark(config: Path) -> str:
    return f"# polareval:{_digest(os.fsencode(config.resolve()))}"


def _slug(config: Config) -> str:
    """The audit's name as a file name. A digest keeps apart names that lose characters."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "-", config.name).strip("-")
    return plain if plain == config.name else f"{plain or 'audit'}-{_digest(config.name.encode())[:6]}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _crontab(argument: str, content: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
    try:
        english = os.environ | {"LC_ALL": "C"}
        return subprocess.run(["crontab", argument], input=content, capture_output=True, env=english)
    except OSError:
        raise PolarevalError("There is no crontab program. Install cron, or use --for systemd.") from None
