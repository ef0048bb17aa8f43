"""`init` writes a config that runs as it stands."""

import tomllib

import polars as pl
import pytest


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
