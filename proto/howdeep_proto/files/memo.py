"""Results that are slow to compute and safe to lose, kept as files."""

import gzip
import hashlib
import json
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from howdeep_proto import __version__
from howdeep_proto.files.caps import keep_under_cap, mark_used
from howdeep_proto.limits import MAX_MEMO_BYTES


def key_of(*parts: object) -> str:
    """`parts` are all that the result depends on, libraries' versions included, as JSON values.

    howdeep's own version is added here, so no release reads what another has computed.
    """
    return hashlib.sha256(json.dumps([__version__, *parts], sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Memo:
    """JSON values by key. A damaged or half-written entry is a miss, and so is a full disk."""

    folder: Path
    cap_bytes: float = MAX_MEMO_BYTES
    """Over it, the entries that were used longest ago go."""

    def get(self, key: str) -> Any:
        with suppress(OSError, EOFError, ValueError, zlib.error):
            value = json.loads(gzip.decompress(self._path(key).read_bytes()))
            mark_used(self._path(key))
            return value
        return None

    def put(self, key: str, value: object) -> None:
        # gzip for its checksum; the values hardly compress.
        data = gzip.compress(json.dumps(value).encode(), compresslevel=0, mtime=0)
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._path(key).write_bytes(data)
        keep_under_cap(self.folder, self.cap_bytes, added_bytes=len(data))

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.json.gz"
