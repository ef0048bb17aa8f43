"""Notice that a history is lost, by a small file beside the config that says where it was and when it began."""

from contextlib import suppress
from datetime import date
from pathlib import Path

import msgspec

from polareval.atomic import write_whole
from polareval.audit.config import Config
from polareval.audit.history.store import History
from polareval.errors import PolarevalError


class _Marker(msgspec.Struct):
    dir: str
    began: date


def check(config: Config, history: History, day: date) -> str | None:
    """For a history with no nights: raise if it had some before this day, or say that it has moved."""
    marker = _read(config)
    if history.nights or marker is None or marker.began >= day:
        return None
    if marker.dir != _dir(config):
        return f'The history starts afresh. Any failure that stood in the earlier folder, "{marker.dir}", is let go.'
    raise PolarevalError(
        f'"{config.output}" holds no nights, but this audit has stored some there since {marker.began}, so a failure '
        f"may be lost. Restore the folder, rebuild it with --since {marker.began}, or start afresh with --accept."
    )


def renew(config: Config, history: History) -> None:
    if history.nights and (marker := _Marker(_dir(config), history.nights[0].day)) != _read(config):
        with suppress(PolarevalError):  # a config may lie where nothing can be written
            write_whole({_path(config): msgspec.json.encode(marker)})


def _read(config: Config) -> _Marker | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_path(config).read_bytes(), type=_Marker)
    return None


def _dir(config: Config) -> str:
    return str(config.stated.get("output", {}).get("dir", "audits"))


def _path(config: Config) -> Path:
    return config.path.with_name(f".{config.path.stem}.history")
