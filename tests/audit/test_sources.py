"""Every source gives the same night, cut in the right time zone, and is asked for that night alone."""

from datetime import UTC, date, datetime

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from polareval.audit.config import load_config
from polareval.audit.sources.loading import DAY_COLUMN, load
from polareval.audit.window import Days
from tests.audit.new_york import NEW_YORK, assert_the_eighth_in_new_york

LIMIT = '[[rules]]\nmetric = "roc_auc"\nmin = 0.5'


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("UTC", "2026-03-08", 24),
        ("America/New_York", "2026-03-08", 23),
        ("America/New_York", "2026-11-01", 25),
        ("America/Santiago", "2026-09-06", 23),  # a day with no midnight
        ("America/Havana", "2026-11-01", 25),  # a day with two
        ("Australia/Lord_Howe", "2026-10-04", 23.5),
    ],
)
def test_a_day_is_as_long_as_its_time_zone_makes_it(audit, cli, zone, day, hours):
    minutes = pl.datetime_range(datetime(2026, 3, 1), datetime(2026, 12, 1), "5m", time_zone="UTC", eager=True)
    frame = pl.DataFrame({"at": minutes}).with_columns(y=pl.row_index() % 2, gbm=0.5)
    audit.write(frame, '[[rules]]\nmetric = "roc_auc"\nmin = 0.5', window=f'timezone = "{zone}"')
    assert cli("audit", audit.config, "--date", day).exit_code == 0
    assert f'"total": {hours * 12:.0f},' in (audit.output / day / "result.json").read_text()


@pytest.mark.parametrize(
    ("written", "window"),
    [
        (pl.col("at").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"), ""),
        (pl.col("at").dt.replace_time_zone(None), ""),
        (
            pl.col("at").dt.convert_time_zone("Asia/Tokyo").dt.replace_time_zone(None),
            'stored_timezone = "Asia/Tokyo"',
        ),
        (pl.col("at").dt.convert_time_zone("America/New_York").dt.date(), ""),
        (pl.col("at").dt.convert_time_zone("America/New_York").dt.to_string("%Y-%m-%dT%H:%M:%S%:z"), ""),
    ],
)
@pytest.mark.parametrize("source", ["rows.parquet", "rows.csv"])
def test_times_mean_the_same_however_they_are_written(audit, nights, written, window, source):
    frame = nights()
    frame.with_columns(written).write_csv(audit.folder / "rows.csv")
    audit.write(frame.with_columns(written), source=source, window=f"{NEW_YORK}\n{window}")
    assert_the_eighth_in_new_york(audit.run(8), frame)


def test_a_glob_is_taken_from_the_folder_of_the_config(audit, nights):
    frame, audit = nights(), type(audit)(audit.folder / "team [a]")
    audit.write(source="day-*.parquet", window=NEW_YORK)
    for (day,), part in frame.group_by(pl.col("at").dt.day()):
        part.write_parquet(audit.folder / f"day-{day}.parquet")
    assert_the_eighth_in_new_york(audit.run(8), frame)


@pytest.mark.parametrize(
    ("layout", "keys"),
    [
        ("hive/day={}/0.parquet", {"source": "hive"}),
        ("hive/day={}/0.csv", {"source": "hive/*/*.csv", "partition": "day"}),
        ("flat/scores-{}.csv", {"source": "flat/scores-{date}.csv"}),
        ("hive/m={0:%m}/d={0:%d}/0.parquet", {"source": "hive/m={date:%m}/d={date:%d}"}),
    ],
)
def test_files_of_other_days_are_never_opened(audit, nights, layout, keys):
    frame = nights(16, rows=300)
    for (day,), part in frame.group_by(pl.col("at").dt.date()):
        path = audit.folder / layout.format(day)
        path.parent.mkdir(parents=True, exist_ok=True)
        (part.write_csv if path.suffix == ".csv" else part.write_parquet)(path)
        if not 3 <= day.day <= 9:
            path.write_bytes(b"")
    assert_the_eighth_in_new_york(audit.write(**keys, window=NEW_YORK).run(8), frame)
    assert audit.run(40).status == "error"


def test_the_time_column_may_be_a_hive_folder(audit, nights):
    frame = nights().with_columns(pl.col("at").dt.date())
    for (day,), part in frame.partition_by("at", as_dict=True, include_key=False).items():
        part.write_parquet(audit.folder / f"hive/at={day}/0.parquet", mkdir=True)
    (audit.folder / "hive/at=2026-03-09/0.parquet").write_bytes(b"PAR1")  # still being written
    assert audit.write(source="hive").run(8).rows["reference"] == 4 * 600


def test_folders_by_date_of_loading_hide_no_rows(audit, nights):
    frame = nights(20, rows=300)
    late = pl.duration(days=pl.row_index() % 2 * 6)
    frame.with_columns(loaded=pl.col("at").dt.date() + late).write_parquet(audit.folder / "hive", partition_by="loaded")
    assert_the_eighth_in_new_york(audit.write(source="hive", window=NEW_YORK).run(8), frame)


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
@pytest.mark.parametrize("source", ["rows.parquet", "rows.csv"])
def test_a_date_that_is_written_as_its_midnight_is_that_day_in_any_zone(audit, nights, source, zone):
    frame = nights().with_columns(pl.col("at").dt.date().cast(pl.Datetime))
    frame.write_csv(audit.folder / "rows.csv")
    night = frame.filter(at=datetime(2026, 3, 8))
    result = audit.write(frame, LIMIT, source=source, window=f'timezone = "{zone}"').run(8)
    assert result.checks["value"][0] == pytest.approx(roc_auc_score(night["y"], night["gbm"]))


def test_a_time_that_the_clocks_skipped_keeps_its_row(audit):
    frame = pl.DataFrame({"at": [datetime(2026, 3, 8, 2, 30)], "y": 1, "gbm": 0.5})
    audit.write(frame, window='stored_timezone = "America/New_York"')
    with load(load_config(audit.config), [Days.ending(date(2026, 3, 8), 1)]) as loaded:
        assert loaded.frame[DAY_COLUMN].to_list() == [date(2026, 3, 8)]


@pytest.mark.parametrize(
    "form",
    [
        pl.DataFrame.clone,
        pl.DataFrame.lazy,
        pl.DataFrame.to_pandas,
        pl.DataFrame.to_arrow,
        lambda frame: frame.cast(pl.String),
    ],
)
@pytest.mark.parametrize("source", [None, "not-there.parquet"])
def test_a_frame_stands_in_for_the_source(audit, nights, form, source):
    audit.write(source=source, window=NEW_YORK)
    assert_the_eighth_in_new_york(audit.run(8, data=form(nights())), nights())


def test_a_config_with_no_source_asks_for_a_frame(audit):
    assert "pass a frame to run_audit as data=" in audit.write(source=None).run(8).errors[0]


def with_ids(frame):
    return frame.with_row_index("id").with_columns(pl.col("id").cast(pl.Int64) + 10**15)


@pytest.mark.parametrize("ids", [pl.Int64, pl.String, pl.Float64])
@pytest.mark.parametrize("source", ["labels", "labels/{date}.parquet"])
def test_labels_are_joined_from_their_own_table(audit, nights, source, ids):
    frame = with_ids(nights())
    labels = frame.select(pl.col("id").cast(ids), pl.col("y").cast(pl.Float64)).reverse()
    labels.write_parquet(audit.folder / "labels/2026-03-20.parquet", mkdir=True)
    pl.concat(
        [labels, *(labels.with_columns(y=pl.lit(none, pl.Float64)) for none in (None, float("nan")))]
    ).write_parquet(audit.folder / "labels/2026-03-21.parquet")
    audit.write(frame.drop("y"), id="id", window=NEW_YORK, more=f'[labels]\nsource = "{source}"')
    assert_the_eighth_in_new_york(audit.run(8), frame)


def test_a_row_waits_for_its_label_and_cannot_have_two(audit):
    rows = pl.DataFrame({"id": ["a", "b", None], "gbm": 0.5})
    audit.write(rows, LIMIT, id="id", time=None, window="", more='[labels]\nsource = "labels.csv"')
    (audit.folder / "labels.csv").write_text("id,y\nb,1\n,0\nz,0\nz,1\n")
    with load(load_config(audit.config), []) as loaded:
        assert loaded.frame["y"].is_null().to_list() == [True, False, True]
    (audit.folder / "labels.csv").write_text("id,y\nb,1\nb,0\n")
    assert audit.run(8).errors == ["labels.csv has different labels for id = b. Keep one for each id."]


@pytest.mark.spark
def test_a_spark_table_is_filtered_by_spark(audit, nights, spark):
    frame = nights(20, broken=[8], where="west")
    frame = frame.with_columns(y=pl.when(pl.col("at") < datetime(2026, 3, 20, tzinfo=UTC)).then("y"))
    for (day,), part in frame.group_by(pl.col("at").dt.date()):
        part.write_parquet(audit.folder / f"hive/day={day}/0.parquet", mkdir=True)
    spark.read.parquet(str(audit.folder / "hive")).createOrReplaceTempView("scores")
    rules = (
        '[[rules]]\nmetric = "roc_auc"\nmax_drop = 0.02\n[[rules]]\nmetric = "recall"\nmax_drop = 0.02\n'
        'by = "region"\n[[rules]]\nmetric = "score_psi"\nmax = 0.2'
    )
    local = audit.write(frame, rules, window=NEW_YORK).run(8)
    keys = {"source": None, "spark_table": "scores", "partition": "day", "formats": ["html"]}
    result = audit.write(None, rules, window=NEW_YORK, **keys).run(8)
    assert_the_eighth_in_new_york(result, frame)
    assert result.reports == ["report.html"], result.notes
    assert result.checks["status"].to_list() == local.checks["status"].to_list()
    assert result.checks["value"].to_list() == pytest.approx(local.checks["value"].to_list(), abs=2e-3)

    with load(load_config(audit.config), [result.window]) as loaded:
        plan = loaded.frame._jdf.queryExecution().executedPlan().toString()
    assert "GreaterThanOrEqual(at," in plan.partition("PushedFilters")[2]
    assert "day" in plan.partition("PartitionFilters: [")[2].partition("]")[0]


@pytest.mark.spark
@pytest.mark.parametrize(
    "time", ["at", "to_timestamp_ntz(at)", "to_timestamp_ntz(to_date(convert_timezone('America/New_York', at)))"]
)
def test_a_spark_frame_stands_in_for_the_source_and_gets_its_labels(audit, nights, spark, time):
    frame = with_ids(nights())
    frame.write_parquet(audit.folder / "rows.parquet")
    rows = spark.read.parquet(str(audit.folder / "rows.parquet"))
    rows.select("id", "y").createOrReplaceTempView("outcomes")
    audit.write(source=None, id="id", window=NEW_YORK, more='[labels]\nspark_table = "outcomes"')
    assert_the_eighth_in_new_york(audit.run(8, data=rows.selectExpr("id", "gbm", f"{time} AS at")), frame)
