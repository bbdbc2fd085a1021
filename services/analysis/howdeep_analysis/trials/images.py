"""From what a trial file says was shown (a name, path, URL or HTML) to an image."""

import html
import re
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

import pandas as pd

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.cells import is_missing
from howdeep_analysis.trials.sheet import each
from howdeep_proto.errors import InputError, listing, suggestion
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.images.names import ImageNames, Parts, folded, has_image_ending, path_parts
from howdeep_proto.options.trials import TrialOptions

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
    return list(dict.fromkeys(filter(None, map(path_parts, texts))))


def names_an_image(cell: str) -> bool:
    return not is_missing(cell) and bool(paths_in(cell))


def _as_url(path: Parts) -> Parts:
    return tuple(unquote(re.split(r"[?#]", "/".join(path))[0]).split("/"))


def _best_fits(cell: str, label: str, known: ImageNames) -> list[str]:
    """One name, unless the cell is ambiguous or unmatched."""
    paths = paths_in(cell)
    found = []
    for path in paths:
        found += known.find(path, moved=True) or known.find(_as_url(path), moved=True)
    if len(paths) == 1:
        of_class = [name for name in found if name.casefold().startswith(f"{label.casefold()}/")]
        found = of_class or found
        in_same_letter_case = [name for name in found if f"/{paths[0][-1]}." in f"/{name}."]
        found = in_same_letter_case or found
    return [cell] if cell in known.ending_in(path_parts(cell)) else list(dict.fromkeys(found))


def match_images(
    rows: pd.DataFrame, images: Sequence[ImageFile] | None
) -> tuple["pd.Series[str]", "pd.Series[str]"]:
    """Each row's image, "" if there is none, and the folder in which the trial file puts it."""
    paths = {cell: _main_path(cell) for cell in set(rows["image"])}
    folders = each(lambda cell: "".join(folded(paths[cell][-2:-1])), rows["image"])
    if images is None:
        # The file's name alone, unless that name occurs in several folders.
        folders_of: dict[Parts, set[str]] = defaultdict(set)
        for path in paths.values():
            folders_of[path[-1:]].update(path[-2:-1])
        tails = {c: p[-2:] if len(folders_of[p[-1:]]) > 1 else p[-1:] for c, p in paths.items()}
        names = each(lambda cell: "/".join(tails[cell]), rows["image"])
    else:
        known = ImageNames(image.name for image in images)
        pairs = list(zip(rows["image"].tolist(), rows["label"].tolist(), strict=True))
        found = {pair: _best_fits(*pair, known) for pair in dict.fromkeys(pairs)}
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
