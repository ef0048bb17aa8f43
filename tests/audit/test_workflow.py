"""The GitHub workflow passes actionlint, and its scripts keep a history in a real git remote."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

import polareval as pe

FOLDER = '-it\'s 100% "$HOME" `x` [a] é;#'
BRANCH = "polareval-history/churn"


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@invalid", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def assert_lints(program, workflow):
    command = [program("actionlint"), "-shellcheck", program("shellcheck"), "-"]
    checked = subprocess.run(command, input=workflow, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


class Runner:
    """Runs a workflow's scripts as GitHub does, each time in a new clone. It knows only the expressions in use."""

    def __init__(self, remote, workflow):
        self.remote, self.workflow = remote, workflow

    def run(self, **inputs):
        """The exit code of each step that ran, and the nights that the run saw."""
        scratch = Path(tempfile.mkdtemp(dir=self.remote.parent))
        git(scratch, "clone", "--depth=1", self.remote.as_uri(), "work")
        output = scratch / "output"
        output.touch()
        runner = {"GITHUB_OUTPUT": str(output), "RUNNER_TEMP": str(scratch), "GITHUB_RUN_NUMBER": "1"}
        runner["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        steps = {step.get("name"): step for step in self.workflow["jobs"]["audit"]["steps"]}
        assert steps["Store the history"]["if"] == "always() && steps.restore.outcome == 'success'"
        codes = []
        for name in ("Restore the history", "Audit", "Store the history"):
            known = {f"inputs.{key}": str(value).lower() for key, value in inputs.items()}
            known["inputs.accept && 'yes' || ''"] = "yes" if inputs.get("accept") else ""
            known["steps.restore.outputs.parent"] = output.read_text().removeprefix("parent=").strip()
            given = {
                key: known.get(re.fullmatch(r"\${{ (.*) }}", text)[1], "") for key, text in steps[name]["env"].items()
            }
            variables = os.environ | runner | self.workflow["env"] | given
            codes.append(
                subprocess.run(["bash", "-ec", steps[name]["run"]], cwd=scratch / "work", env=variables).returncode
            )
            if codes[0]:
                break
        self.history = scratch / "work" / self.workflow["env"]["AUDIT_FOLDER"]
        return codes


@pytest.fixture
def runner(cli, audit, nights, tmp_path):
    repository = tmp_path / "repository"
    audit = type(audit)(repository / FOLDER).write(nights(rows=1500, broken=[6, 7, 8, 9]))
    (repository / ".gitignore").write_text("audits/\n")
    audit.run(5)  # as its author did, whose history stays behind
    git(repository, "init")
    cli("schedule", audit.config, "--for", "github", "-o", repository / ".github/workflows")
    git(repository, "add", "--all")
    git(repository, "commit", "-m", "Add an audit")
    git(tmp_path, "clone", "--bare", "repository", "remote")
    return Runner(
        tmp_path / "remote", yaml.safe_load((repository / ".github/workflows/polareval-churn.yml").read_text())
    )


def test_a_failure_outlives_its_runner_until_it_is_accepted(runner):
    assert runner.run(date="2026-03-06", start=True) == [0, 1, 0]
    assert runner.run(date="2026-03-07", since="2026-03-05", start=False) == [0, 1, 0]
    last = pe.audit_history(runner.history).filter(status="fail").row(-1, named=True)
    assert (str(last["date"]), str(last["since"])) == ("2026-03-07", "2026-03-06")
    assert runner.run(date="2026-03-07", accept=True) == [0, 0, 0]
    stored = git(runner.remote, "ls-tree", "--name-only", BRANCH).split()
    assert {"2026-03-05", "2026-03-06", "2026-03-07", "index.html"} <= set(stored) and ".lock" not in stored
    assert git(runner.remote, "rev-list", "--count", BRANCH) == "3\n"


def test_without_its_history_the_audit_does_not_run(runner):
    assert runner.run(date="2026-03-07") == [2]
    assert git(runner.remote, "branch", "--list", BRANCH) == ""


def test_an_input_is_never_a_command(runner, tmp_path):
    assert runner.run(date="$(touch made); touch made", start=True)[1] == 2
    assert not list(tmp_path.rglob("made"))


@pytest.mark.parametrize(
    ("keys", "extras", "secrets"),
    [
        ({}, "", []),
        ({"source": None, "url_env": "DB", "table": "t", "formats": ["pdf"]}, "[postgres]", ["DB"]),
        (
            {"source": "gs://b/t", "more": '[notify]\nurls_env = "A"'},
            "[alerts,delta]",
            ["GOOGLE_SERVICE_ACCOUNT_KEY", "A"],
        ),
    ],
)
def test_the_workflow_passes_actionlint(cli, program, audit, tmp_path, keys, extras, secrets):
    written = cli("schedule", audit.write(**keys).config, "--at", "23:30", "--for", "github", "-o", tmp_path)
    path = Path(written.stdout.strip())
    text = path.read_text()
    assert_lints(program, text)
    assert yaml.safe_load(text)[True]["schedule"] == [{"cron": "30 23 * * *"}]  # YAML 1.1 reads `on` as true
    assert f'"polareval{extras} @ ' in text  # from a URL, never by a name that a stranger may hold
    assert re.findall(r"(\w+): \${{ secrets\.\1 }}", text) == secrets


def test_the_gate_in_the_docs_passes_actionlint(program):
    page = (Path(__file__).parents[2] / "docs" / "scheduling.md").read_text()
    (gate,) = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert_lints(program, gate)
