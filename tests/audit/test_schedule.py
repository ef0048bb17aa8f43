"""What `schedule` prints runs as it stands, and `--install` touches one line."""

import os
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

import polareval as pe
from polareval.audit.secrets import load_env_file

AWKWARD = 'it\'s 100% "$HOME" `x` [a]\\\\ é;#'
THEIRS = b"MAILTO=ops\n# caf\xe9\n\n5 4 * * * backup --all  \n"


@pytest.fixture
def awkward(audit, nights):
    """An audit of yesterday, in a folder whose name every layer would like to interpret."""
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return type(audit)(audit.folder / AWKWARD).write(nights(broken=range(9, 11), start=midnight - timedelta(9)))


@pytest.fixture
def crontab(tmp_path, monkeypatch):
    """A crontab program that keeps its table in a file, so that no test touches the user's own."""
    table, program = tmp_path / "table", tmp_path / "bin" / "crontab"
    program.parent.mkdir()
    program.write_text(
        '#!/bin/sh\n[ -z "$REFUSE" ] || { echo "$REFUSE" >&2; exit 1; }\n'
        '[ "$1" = - ] && exec cat > "$TABLE"\n'
        '[ -f "$TABLE" ] && exec cat "$TABLE"\necho "no crontab for me" >&2; exit 1\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TABLE", str(table))
    return table


@pytest.mark.parametrize("through_cron", [False, True])
def test_the_cron_line_runs_under_sh_in_an_empty_environment(cli, awkward, webhook, through_cron):
    awkward.write(more=webhook.config)
    secrets = awkward.folder / "secrets.env"
    secrets.write_text(f"ALERTS={os.environ['ALERTS']}?method=post&verify=yes\n")  # a shell would stop at the &
    line = cli("schedule", awkward.config, "--at", "2:05", "--env-file", secrets).stdout.removesuffix("\n")
    assert line.startswith("5 2 * * * ") and not re.search(r"\n|(?<!\\)%", line)
    command = line.split(" ", 5)[5]
    if through_cron:  # Debian's cron takes the backslash off \% and \\
        command = re.sub(r"\\([%\\])", r"\1", command)
    done = subprocess.run(["/bin/sh", "-c", command], env={}, cwd="/", capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (1, b"", b"")
    assert pe.audit_history(awkward.output)["status"].to_list() == ["fail"]
    assert "FAIL" in (awkward.output / "cron.log").read_text()
    assert len(webhook.messages) == 1 and "T0kenS3cret" not in line


@pytest.mark.parametrize("content", [None, "ALERTS json://127.0.0.1:1/T0kenS3cret(\n"])
def test_a_missing_or_faulty_file_of_secrets_does_not_stop_the_audit(cli, awkward, tmp_path, content):
    awkward.write(more='[notify]\nurls_env = "ALERTS"')
    if content:
        (tmp_path / "secrets.env").write_text(content)
    line = cli("schedule", awkward.config, "--env-file", tmp_path / "secrets.env").stdout
    done = subprocess.run(["/bin/sh", "-c", line.split(" ", 5)[5]], env={}, capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
    assert "ALERTS is not set" in (awkward.output / "cron.log").read_text()


def test_the_systemd_units_verify(cli, program, awkward, tmp_path):
    awkward.write(more='[notify]\nurls_env = "ALERTS"')
    units = cli("schedule", awkward.config, "--for", "systemd", "-o", tmp_path / "units").stdout.splitlines()
    checked = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert (checked.returncode, "polareval" in checked.stderr) == (0, False), checked.stderr
    service, timer = (path.read_text() for path in sorted((tmp_path / "units").iterdir()))
    assert 'it\'s 100%% \\"$HOME\\" `x` [a]\\\\\\\\ é;#/audit.toml"' in service
    assert "OnCalendar=*-*-* 02:00:00\nPersistent=true" in timer
    assert "\nTimeoutStartSec=6h\n" in service


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("A=json://h/p?a=1&b=$HOME;(`x`) #c  ", "json://h/p?a=1&b=$HOME;(`x`) #c"),
        (r"  A = it's \"so\" a\\b\c", 'it\'s "so" a\\bc'),
        ("A='one\\ \"x\"\nB=two' \n", 'one\\ "x"\nB=two'),
        (r'A="\"\$x\\ \n"', r'"$x\ \n'),
        ("A=one\\\ntwo\n", "onetwo"),
        ("A=old\nA=new\n# A=no\n; A=no\nA\n", "new"),
        ("\ufeffexport A='as for a shell, from Notepad'\r\n", "as for a shell, from Notepad"),
    ],
)
def test_a_file_of_secrets_is_read_by_the_rules_of_systemd(tmp_path, monkeypatch, written, value):
    monkeypatch.setattr(os, "environ", {})
    (tmp_path / "env").write_bytes(written.encode())
    load_env_file(tmp_path / "env")
    assert os.environ == {"A": value}


def test_install_and_remove_change_only_our_own_entry(cli, audit, awkward, crontab):
    crontab.write_bytes(THEIRS)
    other = cli("schedule", audit.write().config, "--install").stdout.encode()
    cli("schedule", awkward.config, "--at", "01:00", "--install")
    ours = cli("schedule", awkward.config, "--at", "03:00", "--install").stdout.encode()
    assert crontab.read_bytes() == THEIRS + other + ours
    awkward.config.unlink()
    assert "Removed" in cli("schedule", awkward.config, "--remove").stdout
    assert crontab.read_bytes() == THEIRS + other
    assert "no entry" in cli("schedule", awkward.config, "--remove").stdout


def test_install_starts_a_crontab_but_never_replaces_one_it_cannot_read(cli, audit, crontab, monkeypatch):
    line = cli("schedule", audit.write().config, "--install").stdout.encode()
    assert crontab.read_bytes() == line
    monkeypatch.setenv("REFUSE", "Permission denied")
    refused = cli("schedule", audit.config, "--at", "04:00", "--install")
    assert refused.exit_code == 2 and "Cannot read your crontab" in refused.stderr


def test_a_line_break_in_a_path_cannot_add_a_line(cli, audit):
    broken = type(audit)(audit.folder / "a\n* * * * * b").write()
    assert cli("schedule", broken.config).exit_code == 2
