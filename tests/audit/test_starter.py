"""`init` writes a config that runs as it stands."""

import tomllib

import numpy as np
import polars as pl
import pytest

from tests.audit.streams import stream


@pytest.mark.parametrize(
    ("file", "options", "day", "expected"),
    [
        (
            "churn.parquet",
            [],
            ["--date", "2026-04-10"],
            {"label": "churned", "score": ["champion", "challenger"], "time": "scored_at"},
        ),
        (
            "visits.csv",
            ["--score", "boosting", "--label", "frequent"],
            [],
            {"label": "frequent", "score": ["boosting"], "fold": "fold"},
        ),
        ("party.csv", ["--label", "party"], [], {"model": "model", "segments": ["education"]}),
    ],
)
def test_the_config_runs_and_passes_on_healthy_data(cli, samples, tmp_path, file, options, day, expected):
    config = tmp_path / "audit.toml"
    assert cli("init", samples / file, "-o", config, *options).exit_code == 0
    assert tomllib.loads(config.read_text())["data"].items() >= expected.items()
    config.write_text(config.read_text().replace('["html"]', "[]"))
    assert cli("audit", config, *day).exit_code == 0


def test_odd_names_thin_days_and_another_folder(cli, nights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = 'my "gbm"\n\\ \x7f😀'
    nights(40, rows=20).rename({"gbm": name}).write_parquet("rows.parquet")
    assert cli("init", "rows.parquet", "-o", "configs/churn.toml").exit_code == 0
    stated = tomllib.loads((tmp_path / "configs/churn.toml").read_text())
    assert (stated["data"]["source"], stated["data"]["score"]) == ("../rows.parquet", [name, "logit"])
    assert stated["window"]["length"] == "7d"
    assert cli("audit", "configs/churn.toml", "--date", "2026-04-09").exit_code == 0


def test_a_label_in_doubt_is_asked_for_and_no_file_is_overwritten(cli, nights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nights().with_columns(twin=pl.col("y")).rename({"y": "z"}).write_csv("rows.csv")
    assert "Give --label." in cli("init", "rows.csv").stderr
    (tmp_path / "audit.toml").write_text("mine")
    assert cli("init", "rows.csv", "--label", "z").exit_code == 2
    assert (tmp_path / "audit.toml").read_text() == "mine"


def started(cli, folder, frame, *options):
    frame.select("at", "y", "gbm", "amount").write_parquet(folder / "rows.parquet", mkdir=True)
    done = cli("init", folder / "rows.parquet", "-o", folder / "audit.toml", "--label=y", "--score=gbm", *options)
    assert done.exit_code == 0, done.stderr
    return done.stdout, tomllib.loads((folder / "audit.toml").read_text())


def test_limits_follow_the_spread_of_past_nights(cli, tmp_path):
    wobble = np.random.default_rng(0).normal(size=40)
    _, calm = started(cli, tmp_path / "calm", stream(40, 0.8, rows=3000))
    _, stormy = started(cli, tmp_path / "stormy", stream(40, 0.75 + 0.09 * wobble, shift=wobble, rows=3000))
    assert [rule.get("min") for rule in calm["rules"]] == [pytest.approx(0.7, abs=0.011), None, None]
    assert all("min" not in rule for rule in stormy["rules"])  # it would lie under chance
    assert stormy["rules"][0]["max_drop"] > calm["rules"][1]["max_drop"]
    assert stormy["rules"][1]["max"] > calm["rules"][2]["max"]


def test_the_config_is_replayed_and_nothing_is_stored(cli, tmp_path):
    frame = stream(40, rows=[1000] * 30 + [300] + [1000] * 9)
    printed, stated = started(cli, tmp_path, frame, "--feature=amount")
    assert "Replayed 33 past nights (2026-03-08 to 2026-04-09): 1 would have failed.\n  2026-03-31: There" in printed
    assert stated["data"]["features"] == ["amount"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["audit.toml", "rows.parquet"]


def test_a_gate_gets_no_floor_at_or_under_chance(cli, tmp_path):
    stream(1, 0.3).select("y", "gbm").write_csv(tmp_path / "rows.csv")
    done = cli("init", tmp_path / "rows.csv", "-o", tmp_path / "audit.toml", "--label=y", "--score=gbm")
    assert "no better than chance" in done.stderr and not (tmp_path / "audit.toml").exists()
