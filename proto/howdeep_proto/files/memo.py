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
from howdeep_proto.files.outputs import new_file


def key_of(*parts: object) -> str:
    """`parts` are all that the result depends on, libraries' versions included, as JSON values.

    howdeep's own version is added here, so no release reads what another has computed.
    """
    return hashlib.sha256(json.dumps([__version__, *parts], sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Memo:
    """JSON values by key. A damaged entry or a full disk is a miss."""

    folder: Path

    def get(self, key: str) -> Any:
        with suppress(OSError, EOFError, ValueError, zlib.error):
            return json.loads(gzip.decompress(self._path(key).read_bytes()))
        return None

    def put(self, key: str, value: object) -> None:
        with suppress(OSError), new_file(self._path(key)) as path:
            # gzip for its checksum; the values hardly compress.
            path.write_bytes(gzip.compress(json.dumps(value).encode(), compresslevel=0))

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.json.gz"
