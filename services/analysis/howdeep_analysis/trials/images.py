"""From what a trial file says was shown (a name, path, URL or HTML) to an image."""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

import pandas as pd

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.sheet import each
from howdeep_proto.errors import InputError, listing, suggestion
from howdeep_proto.images.folders import IMAGE_ENDINGS, ImageFile
from howdeep_proto.options.trials import TrialOptions

Parts = tuple[str, ...]

_TAG = re.compile(r"<[a-zA-Z][^<>]*>")
_SOURCE = re.compile(
    r"""(?:\ssrc\s*=\s*|url\()(?:"([^"]*)"|'([^']*)'|([^\s"'<>)]+))""", re.IGNORECASE
)


def paths_in(cell: str) -> list[Parts]:
    """The paths that a cell names. HTML may name none, or several."""
    texts = [cell]
    if not has_image_ending(cell) and (tags := _TAG.findall(cell)):
        texts = [html.unescape("".join(found)) for tag in tags for found in _SOURCE.findall(tag)]
        texts = [text.strip("\"'") for text in texts]
    paths = (tuple(part for part in re.split(r"[/\\]", t) if part not in ("", ".")) for t in texts)
    return list(dict.fromkeys(filter(None, paths)))


def has_image_ending(name: str) -> bool:
    return "." + name.rpartition(".")[2].lower() in IMAGE_ENDINGS


def _as_url(path: Parts) -> Parts:
    return tuple(unquote(re.split(r"[?#]", "/".join(path))[0]).split("/"))


def _folded(path: Parts) -> Parts:
    # macOS stores accents apart from their letters, and Windows ignores case.
    return tuple(unicodedata.normalize("NFC", part).casefold() for part in path)


class _Index:
    """The images under every tail of their paths, with and without the ending."""

    def __init__(self, images: Sequence[ImageFile]) -> None:
        self.tails: dict[Parts, list[str]] = defaultdict(list)
        self.names = {image.name for image in images}
        self.folders: set[str] = set()
        for image in images:
            *folders, name = _folded(tuple(image.name.split("/")))
            self.folders.update(folders)
            for last in {name, name.rpartition(".")[0] or name}:
                for start in range(len(folders) + 1):
                    self.tails[*folders[start:], last].append(image.name)

    def find(self, cell: str, label: str) -> list[str]:
        """The names that fit best: one, unless the cell is ambiguous or unmatched."""
        if cell in self.names:
            return [cell]
        found = [name for p in paths_in(cell) for name in self._fits(p) or self._fits(_as_url(p))]
        if len(found) > 1 and len(paths_in(cell)) == 1:
            classed = f"{label.casefold()}/"
            found = [name for name in found if name.casefold().startswith(classed)] or found
            last = paths_in(cell)[0][-1]
            found = [name for name in found if f"/{last}." in f"/{name}."] or found
        return list(dict.fromkeys(found))

    def _fits(self, path: Parts) -> list[str]:
        path = _folded(path[-32:])
        for start in range(len(path)):
            if names := self.tails.get(path[start:]):
                # `animal/1.jpg` is not `non-animal/1.jpg`, even if there is only the second.
                if start and path[start - 1] in self.folders:
                    return [name for name in names if name.count("/") < len(path) - start]
                return names
        return []


def match_images(
    rows: pd.DataFrame, images: Sequence[ImageFile] | None
) -> tuple["pd.Series[str]", "pd.Series[str]"]:
    """Each row's image, "" if there is none, and the folder in which the trial file puts it."""
    paths = {cell: _main_path(cell) for cell in set(rows["image"])}
    folders = each(lambda cell: "".join(_folded(paths[cell][-2:-1])), rows["image"])
    if images is None:
        seen_in: dict[Parts, set[str]] = defaultdict(set)
        for path in paths.values():
            seen_in[path[-1:]].update(path[-2:-1])
        names = each(
            lambda cell: "/".join(paths[cell][-1 - (len(seen_in[paths[cell][-1:]]) > 1) :]),
            rows["image"],
        )
    else:
        index = _Index(images)
        pairs = list(zip(rows["image"].tolist(), rows["label"].tolist(), strict=True))
        found = {pair: index.find(*pair) for pair in dict.fromkeys(pairs)}
        if unclear := [pair for pair, fits in found.items() if len(fits) > 1]:
            raise InputError(
                f"{listing(cell[:80] for cell, _ in unclear)}: each fits several images, the "
                f"first {listing(found[unclear[0]])}. Name a column with the whole path "
                "(--image-column) or with the class (--label-column)."
            )
        names = each(lambda pair: "".join(found[pair]), pairs)
    return pd.Series(names, rows.index, dtype=str), pd.Series(folders, rows.index, dtype=str)


def _main_path(cell: str) -> Parts:
    path = next(iter(paths_in(cell)), ())
    return _as_url(path) if path and has_image_ending(_as_url(path)[-1]) else path


def drop_unmatched(
    rows: pd.DataFrame, images: Sequence[ImageFile], options: TrialOptions, audit: TrialAudit
) -> pd.DataFrame:
    """`shown` is the cell as it was written, `folder` its folder, and `image` its match."""
    unmatched = rows["image"] == ""
    if unmatched.any():
        cells = [cell[:120] for cell in rows["shown"][unmatched].unique()]
        if options.unmatched == "error" or unmatched.all():
            known = (image.name.rpartition("/")[2] for image in images)
            raise InputError(
                f"{unmatched.sum():,} trials name images that are not in the image folder: "
                f"{listing(cells)}.{suggestion(''.join(_main_path(cells[0])[-1:]), known)} Add "
                "them, name another column with --image-column, or use --unmatched drop."
            )
        audit.drop(f"not in the image folder ({listing(cells)})", int(unmatched.sum()))
    rows = rows[~unmatched]
    places = rows[rows["folder"] != ""].drop_duplicates(["participant", "image", "folder"])
    merged = places[places.duplicated(["participant", "image"], keep=False)]
    if len(merged):
        image = merged["image"].iloc[0]
        raise InputError(
            f"{listing(merged['shown'][merged['image'] == image].unique())} look like different "
            f"images, but all fit {image!r}. Add their folders to the image folder, or choose "
            "with --keep 'image=*FOLDER*'."
        )
    return rows
