"""Write the cron line, systemd units or GitHub workflow that runs an audit every night."""

import hashlib
import json
import logging
import os
import re
import shlex
import subprocess
import sys
from datetime import time
from importlib.metadata import distribution
from pathlib import Path

from polareval.audit.config import Config
from polareval.errors import PolarevalError

log = logging.getLogger(__name__)


def default_env_file(config: Config) -> Path:
    """Where a scheduled run looks for secrets: away from the config, which is often under git."""
    return Path.home() / ".config" / "polareval" / f"{_slug(config)}.env"


def cron_line(config: Config, at: time, env_file: Path | None = None) -> str:
    """A crontab entry that needs nothing from the environment, and logs into the history folder."""
    logged = (
        f"mkdir -p {_cron_word(config.output)}; {' '.join(map(_cron_word, _command(config)))} "
        f">> {_cron_word(config.output / 'cron.log')} 2>&1"
    )
    # On a line that it cannot parse, the shell would quote the secret and, without `command`, stop.
    secrets = env_file and f'f={_cron_word(env_file)}; set -a; command . "$f" 2>/dev/null; '
    return f"{at.minute} {at.hour} * * * {secrets or ''}{logged} {_mark(config.path)}"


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
    unit = f"polareval-{_slug(config)}"
    heading = f"[Unit]\nDescription=Nightly polareval audit {_slug(config)}\n\n"
    command = " ".join(
        '"' + re.sub(r'(["\\])', r"\\\1", _one_line(word)).replace("%", "%%") + '"' for word in _command(config)
    )
    secrets = f"EnvironmentFile=-{_one_line(env_file).replace('%', '%%')}\n" if env_file else ""
    return {
        # The colon stops systemd from expanding a $ in a path.
        f"{unit}.service": f"{heading}[Service]\nType=oneshot\n{secrets}ExecStart=:{command}\n",
        f"{unit}.timer": f"{heading}[Timer]\nOnCalendar=*-*-* {at:%H:%M}:00\nPersistent=true\n\n"
        "[Install]\nWantedBy=timers.target\n",
    }


def github_workflow(config: Config, at: time) -> dict[str, str]:
    """A workflow, by file name, that carries the history from run to run in the Actions cache."""
    root = next((folder for folder in config.path.parents if (folder / ".git").exists()), config.path.parent)
    audit, history = (Path(os.path.relpath(path, root)).as_posix() for path in (config.path, config.output))
    if "${{" in _one_line(audit + history) or history.split("/")[0] in (".", ".."):
        raise PolarevalError("A workflow needs the output folder inside the repository, and no ${{ in a path.")
    unit, folder = f"polareval-{_slug(config)}", _yaml(history)
    key = f"key: {unit}-run-${{{{ github.run_id }}}}-${{{{ github.run_attempt }}}}"
    pango = "sudo apt-get update && sudo apt-get install -y libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0"
    lines = [
        f"name: {unit}",
        "on:",
        "  schedule:",
        f'    - cron: "{at.minute} {at.hour} * * *"  # UTC',
        "  workflow_dispatch:",
        f"concurrency: {unit}",
        "permissions:",
        "  contents: read",
        "jobs:",
        "  audit:",
        "    runs-on: ubuntu-latest",
        "    steps:",
        "      - uses: actions/checkout@v5",
        "      - uses: actions/setup-python@v6",
        "        with:",
        f'          python-version: "{sys.version_info.major}.{sys.version_info.minor}"',
        *[f"      - run: {pango}"] * ("pdf" in config.formats),
        *_install_step(config),
        "      - uses: actions/cache/restore@v4",
        "        with:",
        f"          path: {folder}",
        f"          {key}",
        f"          restore-keys: {unit}-run-",
        f"      - run: {_yaml(shlex.join(['polareval', 'audit', f'./{audit}', '--catch-up']))}",
        *["        env:"] * bool(config.variables),
        *(f"          {name}: ${{{{ secrets.{name} }}}}" for name in config.variables),
        "      - uses: actions/cache/save@v4",
        "        if: always()",
        "        with:",
        f"          path: {folder}",
        f"          {key}",
        "      - uses: actions/upload-artifact@v4",
        "        if: always()",
        "        with:",
        f"          name: {unit}",
        f"          path: {folder}",
        "          retention-days: 14",
    ]
    return {f"{unit}.yml": "\n".join(lines) + "\n"}


def _command(config: Config) -> list[str]:
    # -P: a folder named polareval in the home directory, where cron starts, must not be imported.
    return [sys.executable, "-P", "-m", "polareval", "audit", str(config.path), "--catch-up"]


def _install_step(config: Config) -> list[str]:
    """This very commit, with the extras that the config needs.

    Never by name alone: whoever held that name on a package index would be handed the audit's secrets.
    """
    needs = {"alerts": config.urls_env, "postgres": config.url_env, "spark": config.spark_table}
    extras = ",".join(extra for extra, needed in needs.items() if needed)
    name = f"polareval[{extras}]" if extras else "polareval"
    origin = json.loads(distribution("polareval").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin and not origin["url"].startswith("file:"):  # installers leave credentials out of this
        source = f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
        return [f"      - run: {_yaml(shlex.join(['pip', 'install', f'{name} @ {source}']))}"]
    log.warning("Set the repository variable POLAREVAL_SOURCE to where pip finds polareval, such as git+https://...")
    command = f'pip install "{name} @ ${{POLAREVAL_SOURCE:?set this repository variable to a URL of polareval}}"'
    return [
        f"      - run: {_yaml(command)}",
        "        env:",
        "          POLAREVAL_SOURCE: ${{ vars.POLAREVAL_SOURCE }}",
    ]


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


def _yaml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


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
