"""From what a trial file says was shown (a name, path, URL or HTML) to an image."""

import html
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import pandas as pd

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.cells import is_filled
from howdeep_analysis.trials.sheet import each
from howdeep_proto.errors import InputError, listing, suggestion
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.images.names import ImageNames, Parts, folded, has_image_ending, path_parts
from howdeep_proto.options.trials import TrialOptions

_TAG = re.compile(r"<[a-zA-Z][^<>]*>")
_SOURCE = re.compile(r"""(?i)(?:\ssrc\s*=\s*|url\()(?:"([^"]*)"|'([^']*)'|([^\s"'<>)]+))""")


def paths_in(cell: str) -> list[Parts]:
    """The paths that a cell names. HTML may name none, or several."""
    texts = [cell]
    if not has_image_ending(cell) and (tags := _TAG.findall(cell)):
        texts = [html.unescape("".join(found)) for tag in tags for found in _SOURCE.findall(tag)]
        texts = [text.strip("\"'") for text in texts]
    return list(dict.fromkeys(filter(None, map(path_parts, texts))))


def as_paths(cell: str) -> str:
    """The same for a path and for HTML that shows it."""
    return " ".join(map("/".join, paths_in(cell)))


def names_an_image(cell: str) -> bool:
    return is_filled(cell) and bool(paths_in(cell))


def is_file_name(cell: str, known: ImageNames | None = None) -> bool:
    """Whether it has an image's ending, or fits a known image without one."""
    has_ending = has_image_ending("".join(_main_path(cell)[-1:]))
    return has_ending or bool(known and _best_fits(cell, "", known))


def _as_url(path: Parts) -> Parts:
    return tuple(unquote(re.split(r"[?#]", "/".join(path))[0]).split("/"))


def _best_fits(cell: str, label: str, known: ImageNames) -> list[str]:
    """One name, unless the cell is ambiguous or unmatched."""
    paths, found = paths_in(cell), []
    for path in paths:
        found += known.find(path, moved=True) or known.find(_as_url(path), moved=True)
    if len(paths) == 1:
        of_class = [name for name in found if name.casefold().startswith(f"{label.casefold()}/")]
        found = of_class or found
        in_same_letter_case = [name for name in found if f"/{paths[0][-1]}." in f"/{name}."]
        found = in_same_letter_case or found
    return [cell] if cell in known.ending_in(path_parts(cell)) else list(dict.fromkeys(found))


def match_images(rows: pd.DataFrame, known: ImageNames | None, audit: TrialAudit) -> pd.DataFrame:
    """Adds `image`, "" where `shown` fits none, and the `folder` in which `shown` puts it."""
    paths = {cell: _main_path(cell) for cell in rows["shown"].unique()}
    rows["folder"] = each(lambda cell: "".join(folded(paths[cell][-2:-1])), rows["shown"])
    if known is None:
        # The file's name alone, unless that name occurs in several folders.
        folders_of: dict[Parts, set[str]] = defaultdict(set)
        for path in paths.values():
            folders_of[path[-1:]].update(path[-2:-1])
        tails = {c: p[-2:] if len(folders_of[p[-1:]]) > 1 else p[-1:] for c, p in paths.items()}
        return rows.assign(image=each(lambda cell: "/".join(tails[cell]), rows["shown"]))
    pairs = list(zip(rows["shown"].tolist(), rows["label"].tolist(), strict=True))
    found = {pair: _best_fits(*pair, known) for pair in dict.fromkeys(pairs)}
    prefixed = _behind_prefixes([pair for pair in found if not found[pair]], known)
    if len(prefixed) > len(found) / 2:
        audit.assume("Image names follow a prefix that changes from trial to trial.")
        found |= prefixed
    if unclear := [pair for pair, fits in found.items() if len(fits) > 1]:
        raise InputError(
            f"{listing(cell[:80] for cell, _ in unclear)}: each fits several images, the "
            f"first {listing(found[unclear[0]])}. Name a column with the whole path "
            "(--image-column) or with the class (--label-column)."
        )
    return rows.assign(image=["".join(found[pair]) for pair in pairs])


def _behind_prefixes(unmatched: list[tuple[str, str]], known: ImageNames) -> dict[Any, list[str]]:
    """Matches for cells such as `t012_p3_cat.jpg`, by cell and label."""
    prefixed, numbered = defaultdict[Any, list[str]](list), set()
    for cell, label in unmatched:
        *folders, name = _main_path(cell)
        for gap in re.finditer("[-_ ]", name):
            if fits := _best_fits("/".join([*folders, name[gap.end() :]]), label, known):
                prefixed[cell, label] += fits
                numbered.add(re.sub(r"\D", "", name[: gap.start()]))
    # A prefix that many images share, as in `blur2_cat.jpg`, names another image.
    images = {name for fits in prefixed.values() for name in fits}
    return prefixed if len(numbered) > max(len(images) / 2, 1) else {}


def _main_path(cell: str) -> Parts:
    path = next(iter(paths_in(cell)), ())
    return _as_url(path) if path and has_image_ending(_as_url(path)[-1]) else path


def drop_unmatched(
    rows: pd.DataFrame, images: Sequence[ImageFile], options: TrialOptions, audit: TrialAudit
) -> pd.DataFrame:
    unmatched = rows["image"] == ""
    cells = [cell[:120] for cell in rows["shown"][unmatched].unique()]
    if cells and (options.unmatched == "error" or unmatched.all()):
        known = (image.name.rpartition("/")[2] for image in images)
        or_drop = "" if unmatched.all() else ", or use --unmatched drop"
        raise InputError(
            f"{unmatched.sum():,} trials name images that are not in the image folder: "
            f"{listing(cells)}.{suggestion(''.join(_main_path(cells[0])[-1:]), known)} Add "
            f"them, or name another column with --image-column{or_drop}."
        )
    rows = audit.without(
        rows, unmatched, f"not in the image folder ({listing(cells)})", "unmatched"
    )
    places = rows[rows["folder"] != ""].drop_duplicates(["participant", "image", "folder"])
    if len(merged := places[places.duplicated(["participant", "image"], keep=False)]):
        image = merged["image"].iloc[0]
        raise InputError(
            f"{listing(merged['shown'][merged['image'] == image].unique())} look like different "
            f"images, but all fit {image!r}. Add their folders to the image folder, or choose "
            "with --keep 'image=*FOLDER*'."
        )
    return rows
