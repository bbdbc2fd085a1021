"""Finds an image by its name as somebody wrote it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from howdeep_proto.images.folders import IMAGE_ENDINGS

Parts = tuple[str, ...]

_MOST_FOLDERS = 32


def path_parts(path: str) -> Parts:
    """The folders and the file's name, with either slash."""
    return tuple(part for part in re.split(r"[/\\]", path) if part not in ("", "."))


def has_image_ending(name: str) -> bool:
    return "." in name and f".{name.rpartition('.')[2].lower()}".rstrip("'") in IMAGE_ENDINGS


def folded(path: Parts) -> Parts:
    """macOS stores accents apart from their letters, and Windows ignores case."""
    return tuple(unicodedata.normalize("NFKC", part).casefold() for part in path)


class ImageNames:
    """The images under every tail of their paths, with and without the ending."""

    def __init__(self, names: Iterable[str]) -> None:
        self._tails: dict[Parts, set[str]] = defaultdict(set)
        self._whole_paths: dict[Parts, set[str]] = defaultdict(set)
        self._folders: set[str] = set()
        for name in names:
            self.add(name, known_as=name)

    def add(self, name: str, known_as: str) -> None:
        *folders, file = folded(path_parts(known_as))
        self._folders.update(folders)
        for last in {file, file.rpartition(".")[0] or file}:
            self._whole_paths[*folders, last].add(name)
            for start in range(len(folders) + 1):
                self._tails[*folders[start:], last].add(name)

    def ending_in(self, path: Parts) -> list[str]:
        """The images whose own path ends in the whole of this one."""
        return sorted(self._tails.get(folded(path), ()))

    def find(self, path: Parts, *, moved: bool) -> list[str]:
        """The images that share the longest tail with the path.

        `moved` says that they may have lain in other folders when the path was written.
        """
        path = folded(path[-_MOST_FOLDERS:])
        for start in range(len(path)):
            if names := self.ending_in(path[start:]):
                # `animal/1.jpg` is not `non-animal/1.jpg`, even if there is only the second.
                if start and (not moved or path[start - 1] in self._folders):
                    return sorted(self._whole_paths.get(path[start:], ()))
                return names
        return []
