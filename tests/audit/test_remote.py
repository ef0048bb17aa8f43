"""Delta tables and an S3 server give what local files give: in `evaluate`, on the command line and in audits."""

import gzip
import logging
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from uuid import uuid4

import polars as pl
import pytest
from deltalake import DeltaTable
from pyarrow.fs import S3FileSystem
from sklearn.metrics import roc_auc_score

import polareval as pe
from polareval.inputs.formats.files import cause
from tests.audit.new_york import NEW_YORK, assert_the_eighth_in_new_york

KEY, SECRET = "MadeUpKey", "MadeUpS3cret"
DAY = pl.col("at").dt.date().alias("day")


@pytest.fixture(scope="module")
def endpoint(program, tmp_path_factory):
    """MinIO on loopback, with its update check and its calls home off."""
    home = tmp_path_factory.mktemp("minio")
    (home / "data" / "bucket").mkdir(parents=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {"HOME": str(home), "MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    settings |= {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
    command = [program("minio"), "server", "--quiet", "--address", address, "data"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, cwd=home, env=settings) as server:
        try:
            for _ in range(600):
                with suppress(OSError), direct.open(f"http://{address}/minio/health/cluster"):
                    break
                time.sleep(0.1)
            yield f"http://{address}"
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def only_our_server(endpoint, monkeypatch):
    """With an endpoint, a region and keys, no client has a reason to ask any other host."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-1", "AWS_ALLOW_HTTP": "true"}
    settings |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (settings | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def cloud():
    return f"s3://bucket/{uuid4().hex}"


@pytest.fixture(params=["local", "s3"])
def anywhere(request, tmp_path, cloud):
    return cloud if request.param == "s3" else str(tmp_path / "a lake")


@pytest.fixture
def put(endpoint):
    store = S3FileSystem(access_key=KEY, secret_key=SECRET, region="us-east-1", endpoint_override=endpoint)

    def write(url, content):
        with store.open_output_stream(url.removeprefix("s3://"), compression=None) as stream:
            stream.write(content)

    return write


def auc(data, **roles):
    return pe.evaluate(data, label="y", score="gbm", **roles).metrics("roc_auc")["value"].item()


def expected(frame):
    return pytest.approx(roc_auc_score(frame["y"], frame["gbm"]))


def overwritten(table, nights):
    """A Delta table whose folder still holds the files of a better model, and of rows since deleted."""
    options = {"partition_by": ["day", "region"]}
    nights().with_columns(DAY).write_delta(table, delta_write_options=options)
    current = nights(broken=range(1, 11), seed=1).with_columns(DAY)
    current.write_delta(table, mode="overwrite", delta_write_options=options)
    DeltaTable(table).delete("logit > 0.8")
    return current.filter(pl.col("logit") <= 0.8)


def test_a_delta_table_gives_its_current_rows_however_it_is_named(anywhere, nights):
    current = overwritten(f"{anywhere}/t", nights)
    day, west = pl.col("day").dt.day(), pl.col("region") == "west"
    for patterns, rows in [
        (["t"], True),
        (["t/"], True),
        (["t/**/*.parquet"], True),
        (["*/*/*/*.parquet"], True),
        (["t/day=2026-03-08"], day == 8),
        (["t/day=2026-03-0[12]/region=west"], (day <= 2) & west),
        (["t/day=2026-03-01/region=west", "t/day=2026-03-02/region=east"], ((day == 1) & west) | ((day == 2) & ~west)),
    ]:
        assert auc([f"{anywhere}/{pattern}" for pattern in patterns]) == expected(current.filter(rows)), patterns
    assert auc(anywhere) == expected(current)


def test_single_files_of_a_delta_table_are_refused(anywhere, nights):
    files = []
    for mode in ("error", "overwrite", "append"):
        nights(1).write_delta(anywhere, mode=mode)
        files += {uri.replace("%20", " ") for uri in DeltaTable(anywhere).file_uris()} - set(files)
    with pytest.raises(pe.PolarevalError, match="no longer holds"):
        auc(files[0])
    with pytest.raises(pe.PolarevalError, match="not single files"):
        auc(files[1])
    assert pe.evaluate(files, label="y", score="gbm").metrics("roc_auc")["n"].item() == 1200  # as a shell's * gives


@pytest.mark.parametrize("source", ["", "/day={date}", "/*/*/*.parquet"])
def test_an_audit_reads_the_current_rows_of_a_delta_table(audit, anywhere, nights, source):
    current = overwritten(anywhere, nights)
    assert_the_eighth_in_new_york(audit.write(source=anywhere + source, window=NEW_YORK).run(8), current)


@pytest.mark.parametrize(
    ("log", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
def test_other_tables_that_keep_old_rows_are_refused(tmp_path, nights, log, kind):
    nights(1).write_parquet(tmp_path / "data/0.parquet", mkdir=True)
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    with pytest.raises(pe.PolarevalError, match=kind):
        auc(tmp_path / "data")


def test_files_in_the_cloud_are_read_as_local_ones_are(cloud, put, nights, cli):
    frame = nights(2).drop("region")
    frame.write_parquet(f"{cloud}/hive/branch=007/0 [a].parquet")
    put(f"{cloud}/hive/_temporary/1.parquet", b"still being written")
    put(f"{cloud}/hive/README.txt", b"Scores by branch")
    frame.write_parquet(f"{cloud}/from-spark.parquet/part-0.parquet")
    put(f"{cloud}/rows.arrow", frame.write_ipc(None).getvalue())
    put(f"{cloud}/rows.jsonl", frame.write_ndjson().encode())
    put(f"{cloud}/rows.json", frame.write_json().encode())
    european = frame.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    put(f"{cloud}/text/branch=007/rows.csv.gz", gzip.compress(f"\ufeffScores\r\n\r\n{european}".encode()))
    parquet = ["hive", "hive/*/*.parquet", "hive/branch=007/0 [a].parquet", "from-spark.parquet", "from-*.parquet"]
    for name in [*parquet, "rows.arrow", "rows.jsonl", "rows.json"]:
        assert auc(f"{cloud}/{name}") == expected(frame), name
    for name in ("hive", "text"):
        shown = cli("metrics", f"{cloud}/{name}", "--label", "y", "--score", "gbm", "--by", "branch")
        assert "007" in shown.stdout and f"{roc_auc_score(frame['y'], frame['gbm']):.3f}" in shown.stdout, shown


@pytest.mark.parametrize(
    ("layout", "source"), [("day={}/0.parquet", ""), ("{}.parquet", "/{date}.parquet"), ("{}/0.csv", "/{date}/0.csv")]
)
def test_an_audit_fetches_only_the_days_that_it_needs(audit, cloud, put, nights, layout, source):
    frame = nights(16, rows=300).filter(pl.col("at").dt.day() != 9)
    for (day,), part in frame.group_by(DAY):
        url = f"{cloud}/{layout.format(day)}"
        if not 3 <= day.day <= 9:
            put(url, b"damaged")
        elif url.endswith(".csv"):
            part.write_csv(url)
        else:
            part.write_parquet(url)
    assert_the_eighth_in_new_york(audit.write(source=cloud + source, window=NEW_YORK).run(8), frame)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("none", "There is no Parquet"),
        ("none.parquet", "There is no"),
        ("old.csv", "not UTF-8"),
        ("some", "Download it"),
    ],
)
def test_what_cannot_be_fetched_is_named(cloud, put, name, message):
    put(f"{cloud}/old.csv", "y,gbm,é\n".encode("cp1252"))
    for left_out in ("1.csv", "2.csv.bz2"):
        put(f"{cloud}/some/{left_out}", b"y,gbm\n")
    with pytest.raises(pe.PolarevalError, match=f"{name}.*{message}|{message}.*{name}"):
        auc(f"{cloud}/{name}")


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_file_that_is_replaced_is_fetched_again(cloud, nights, name):
    for frame in (nights(1), nights(1, broken=[1])):
        (frame.write_csv if name.endswith(".csv") else frame.write_parquet)(f"{cloud}/{name}")
        assert auc(f"{cloud}/{name}") == expected(frame)


def test_a_day_whose_file_is_damaged_is_not_taken_for_a_day_without_one(audit, cloud, put, nights):
    nights().write_parquet(f"{cloud}/2026-03-08.parquet")
    put(f"{cloud}/2026-03-07.parquet", b"damaged")
    assert "2026-03-07.parquet" in audit.write(source=cloud + "/{date}.parquet").run(8).errors[0]


@pytest.mark.parametrize("source", ["", "/rows.parquet", "/{date}.csv"])
def test_wrong_keys_are_an_error_that_shows_no_key(audit, cloud, webhook, source):
    audit.write(source=cloud + source, formats=["html"], more=webhook.config)
    # In a process of its own, as Polars keeps a client, with its keys, for each bucket.
    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": "Wr0ngS3cret", "POLAREVAL_DEBUG": "1"}
    done = subprocess.run(audit.command(8), env=wrong, capture_output=True, text=True)
    assert done.returncode == 2 and "403 Forbidden" in done.stderr
    stored = [path.read_text() for path in audit.output.rglob("*.*") if path.suffix in (".json", ".html")]
    everything = " ".join([done.stdout, done.stderr, str(webhook.messages), *stored])
    assert KEY not in everything and "Wr0ngS3cret" not in everything


def test_of_a_stores_reply_only_the_gist_is_shown():
    reply = f"<Error><Code>InvalidAccessKeyId</Code><AWSAccessKeyId>{KEY}</AWSAccessKeyId></Error>"
    error = OSError(f"Server returned non-2xx status code: 403 Forbidden: {reply}")
    assert cause(error) == "the store answered 403 Forbidden (InvalidAccessKeyId)"


@pytest.mark.parametrize("form", ["s3://key:Xyzzy/7@bucket/a.csv", "s3://bucket/a.csv?token=Xyzzy", "{}/a.csv?Xyzzy"])
def test_a_url_with_a_secret_is_refused_and_not_repeated(audit, endpoint, webhook, cli, caplog, form):
    caplog.set_level(logging.DEBUG, "polareval")
    url = form.format(endpoint)
    audited = cli("audit", audit.write(source=url, more=webhook.config).config)
    asked = cli("metrics", url, "--label", "y", "--score", "gbm")
    assert "in the environment" in audited.stderr and "in the environment" in asked.stderr
    assert "Xyzzy" not in f"{audited} {asked} {webhook.messages} {caplog.text}" and not audit.output.exists()
