"""Published weights, which are kept in Hugging Face's and torch's own caches."""

import errno
import os
import re
import threading
import urllib.error
from functools import cache
from pathlib import Path

from howdeep_proto.errors import MissingDependencyError
from howdeep_proto.files.memo import Memo
from howdeep_proto.progress import log
from howdeep_proto.settings import Settings

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Some names end in a count of epochs, as in `-300e.pth`, which torch's pattern takes for a hash.
_STATED_HASH = re.compile(r"-([0-9a-f]{8,})\.")
_OLDER_HUB_FILE = "pytorch_model.bin"
_ONE_DOWNLOAD = threading.Lock()
"""Downloads that start together would all find room under the cap."""


@cache
def fetch(location: str) -> Path:
    """`location` is a URL, or `owner/repository/file`. Only a missing file uses the network."""
    try:
        return _on_disk(location) or _download(location)
    except MissingDependencyError:
        raise
    except Exception as error:  # Each client has errors of its own for each way to fail.
        cause, remedy = _diagnosis(error)
        raise MissingDependencyError(
            f"Can't download the weights {location}: {cause}. {remedy}, or fetch the file "
            "elsewhere and register it with `howdeep models add`."
        ) from error


def _download(location: str) -> Path:
    settings = Settings()
    record = Memo(settings.home / "downloads")
    with _ONE_DOWNLOAD:
        if path := _on_disk(location):  # Another request has just fetched it.
            return path
        earlier = [file for file in map(Path, record.get("paths") or []) if file.exists()]
        _check_room(earlier, settings.downloads_gb)
        log.info("Downloading the weights %s, once.", location)
        path = _from_url(location) if "://" in location else _from_hub(*location.rsplit("/", 1))
        record.put("paths", [str(file) for file in (*earlier, path)])
        return path


def _check_room(downloaded: list[Path], cap_gb: float) -> None:
    """Nothing is evicted: other programs use those caches, and published weights can vanish."""
    if (used_gb := sum(file.stat().st_size for file in downloaded) / 1e9) >= cap_gb:
        raise MissingDependencyError(
            f"howdeep has downloaded {used_gb:.1f} GB of weights and may download no more. Raise "
            "HOWDEEP_DOWNLOADS_GB, or delete some from Hugging Face's or torch's cache."
        )


def _on_disk(location: str) -> Path | None:
    if "://" in location:
        return path if (path := _in_torch_cache(location)).exists() else None
    from huggingface_hub import try_to_load_from_cache

    repository, file = location.rsplit("/", 1)
    cached = try_to_load_from_cache(repository, file)
    if cached is not None and not isinstance(cached, str):  # The cache knows that there is none.
        cached = try_to_load_from_cache(repository, _OLDER_HUB_FILE)
    return Path(cached) if isinstance(cached, str) else None


def _diagnosis(error: BaseException) -> tuple[str, str]:
    """The cause and its remedy. Hugging Face's client reports some refusals as a lost network."""
    replies = [getattr(it, "response", it) for it in (error, error.__cause__)]
    statuses = {getattr(reply, name, None) for reply in replies for name in ("status_code", "code")}
    if statuses & {404, 410}:
        return "the server has no such file", "Choose other weights"
    if statuses & {401, 403}:
        return "the server refuses access", "If they have a licence, accept it and set HF_TOKEN"
    if "invalid hash" in str(error):
        return "the file does not have the hash in its name", "Try again"
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        return f"they can't be stored ({error})", "Make room, set HF_HOME and TORCH_HOME"
    return f"no good answer came ({type(error).__name__})", "Check the network"


def _from_hub(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(repository, file))
    except RemoteEntryNotFoundError:
        return Path(hf_hub_download(repository, _OLDER_HUB_FILE))


def _in_torch_cache(url: str) -> Path:
    from torch import hub

    return Path(hub.get_dir(), "checkpoints", url.rpartition("/")[2])


def _from_url(url: str) -> Path:
    from torch import hub

    path = _in_torch_cache(url)
    path.parent.mkdir(parents=True, exist_ok=True)
    stated_hash = _STATED_HASH.search(path.name)
    try:
        hub.download_url_to_file(url, str(path), stated_hash[1] if stated_hash else None)
    except urllib.error.HTTPError as refusal:
        refusal.close()  # It holds the connection, which torch leaves open.
        raise
    return path
