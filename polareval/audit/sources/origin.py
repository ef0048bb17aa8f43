"""Where one table of an audit lies: in files, a database, Spark, or a frame that the caller brings."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from polareval.errors import PolarevalError
from polareval.inputs.formats import remote
from polareval.inputs.sources import FileOptions

_AWS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION")
_AZURE = ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT_KEY")
_GOOGLE = ("GOOGLE_SERVICE_ACCOUNT_KEY",)
# By how a URL starts, what its store most often reads from the environment.
_CREDENTIALS = {("s3",): _AWS, ("az", "abfs"): _AZURE, ("gs", "gcs"): _GOOGLE}


class OriginError(PolarevalError):
    """A fault in the keys that say where the rows are, with the key to point at."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class TimedOut(PolarevalError):
    """A read that used up its time. Another in the same run would only wait as long again."""


@dataclass(frozen=True)
class Origin:
    """The source keys of `[data]` or `[labels]`. Paths start at `folder`, and `timeout` is in seconds."""

    folder: Path
    sources: tuple[str, ...] = ()
    url_env: str | None = None
    table: str | None = None
    spark_table: str | None = None
    partition: str | None = None
    options: FileOptions = field(default_factory=FileOptions)
    timeout: float = 600
    frame: Any = None

    @property
    def name(self) -> str:
        return self.spark_table or self.table or ", ".join(Path(source).name for source in self.sources) or "the frame"

    @property
    def on_spark(self) -> bool:
        return bool(self.spark_table) or type(self.frame).__module__.startswith("pyspark.")

    @property
    def variables(self) -> list[str]:
        """The environment variables that a scheduled run has to be given."""
        names = [self.url_env] if self.url_env else []
        for schemes, credentials in _CREDENTIALS.items():
            if any(remote.is_url(source) and source.startswith(schemes) for source in self.sources):
                names += credentials
        if _AWS[0] in names and os.environ.get("AWS_ENDPOINT_URL"):  # without it, the keys would go to Amazon
            names.append("AWS_ENDPOINT_URL")
        return names

    def check(self) -> None:
        """Refuse keys that contradict each other. None at all is fine, since a frame can stand in."""
        given = {"source": self.sources, "url_env": self.url_env, "spark_table": self.spark_table}
        ways = [key for key, value in given.items() if value]
        if len(ways) > 1:
            raise OriginError(
                ways[-1], "Say where the rows are with one of source, url_env (with table) and spark_table."
            )
        for url in filter(remote.is_url, self.sources):
            if self.table or url.startswith(("postgres", "sqlite")):
                raise OriginError("source", "Put a database URL in an environment variable, and name that in url_env.")
            try:
                remote.check_url(url)
            except PolarevalError as error:
                raise OriginError("source", str(error)) from None
        if self.url_env and not self.table:
            raise OriginError("url_env", "Name the database's table in table.")
        if self.table and not self.url_env and len(self.sources) != 1:
            raise OriginError("table", "table needs url_env, or one SQLite file.")
        if not 0 < self.timeout <= 86_400:
            raise OriginError("timeout", "timeout is a number of seconds, above 0 and up to a day.")
