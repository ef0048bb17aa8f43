"""Write files so that a reader sees the old content or the new, never a part."""

import os
from collections.abc import Mapping
from pathlib import Path

from polareval.errors import PolarevalError


def write_whole(files: Mapping[Path, bytes]) -> None:
    """Put every file in place, making its folder; none is replaced until all are on disk."""
    drafts = {path: path.with_name(f".polareval-{os.urandom(8).hex()}.part") for path in files}
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("xb") as stream:
                if path.exists():  # a file that was private stays private
                    draft.chmod(path.stat().st_mode)
                stream.write(files[path])
                stream.flush()
                os.fsync(stream.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise PolarevalError(f'Cannot write "{path}": {error.strerror}.') from error
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()
