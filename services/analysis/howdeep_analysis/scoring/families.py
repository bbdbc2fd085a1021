"""Finds the images that come from one source, such as one shape under several textures."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import PurePosixPath

import numpy as np
import regex

from howdeep_analysis.readout.folds import summarise_groups
from howdeep_analysis.scoring.appearance import Appearances
from howdeep_proto.arrays import Flags, Indices
from howdeep_proto.errors import InputError, listing
from howdeep_proto.images.fingerprints import join_groups
from howdeep_proto.options.readout import NO_FAMILIES

_FEWEST_FAMILIES = 10
_EVIDENT_SHARE = 0.25
"""Of the stimuli, that must have a relative before howdeep takes the set to have families."""
_CONFIRMING_SHARE = 0.8
"""Of the images, whose closest other image must be one that the names give as a relative."""
_MOST_PROBES = 300
_PATTERN_SECONDS = 0.2
_WORD = re.compile(r"\d+|[^\W\d_]+")
_NUMBERED_SOURCE = re.compile(r"(.*?\d+)[-_. ]+(\D.*)")


@dataclass(frozen=True)
class Families:
    groups: Indices
    """Per image, the index of the first in its family. Copies are in one family too."""
    found_by: list[str]
    """Empty if there are only copies."""


def find_families(
    names: Sequence[str],
    answers: Indices,
    stimuli: int,
    copies: Indices,
    given: Sequence[str] | None,
    pattern: str | None,
    appearances: Callable[[], Appearances],
) -> Families:
    """The first `stimuli` of the images are the stimuli, and `given` names their sources."""
    groups, found_by = copies, []
    if given is not None:
        groups = _joined(groups, [*given, *[""] * (len(names) - stimuli)])
        found_by.append("--group-column")
    if pattern is not None and pattern != NO_FAMILIES:
        groups = _joined(groups, _keys_by_pattern(names, stimuli, pattern))
        found_by.append("--group-pattern")
    # A column says nothing of the training images, so their relatives must still be looked for.
    if pattern is None and (given is None or len(names) > stimuli):
        evident = _evident_families(names, answers, stimuli, groups, appearances())
        groups, found_by = evident.groups, found_by + evident.found_by
    return Families(groups, found_by)


def _keys_by_pattern(names: Sequence[str], stimuli: int, pattern: str) -> list[str]:
    texts = names if "/" in pattern else [name.rpartition("/")[2] for name in names]
    try:
        compiled = regex.compile(pattern)
        # A service runs other people's patterns, and some take for ever.
        matches = [compiled.search(text, timeout=_PATTERN_SECONDS) for text in texts]
    except (regex.error, TimeoutError) as error:
        raise InputError(f"--group-pattern {pattern!r} can't be used ({error}).") from error
    keys = [(match[min(compiled.groups, 1)] or "") if match else "" for match in matches]
    if not any(keys[:stimuli]):
        raise InputError(
            f"--group-pattern {pattern!r} matches none of the stimuli ({listing(texts, 3)}). Put "
            "the part that names the source in brackets, as in '^(.+)_'."
        )
    return keys


def _evident_families(
    names: Sequence[str], answers: Indices, stimuli: int, groups: Indices, looks: Appearances
) -> Families:
    found_by = []
    candidates = {_first_with_key(keys).tobytes() for keys in _parts_of_names(names)}
    partitions = [np.frombuffer(it, np.intp) for it in sorted(candidates)]
    # Finest first: once an object's views are joined, its other lightings can show as relatives.
    for candidate in sorted(partitions, key=lambda it: -len(np.unique(it))):
        is_new = _gains_relatives(candidate, groups, stimuli)
        if _could_be_sources(candidate, is_new, names, answers) and _look_alike(
            candidate, is_new, groups, looks
        ):
            groups, found_by = _merged(groups, candidate), [f"their names and {looks.source}"]

    by_outline = join_groups(np.arange(len(names)), *looks.same_outlines(stimuli))
    is_new = _gains_relatives(by_outline, groups, stimuli) & ~looks.is_framed[:stimuli]
    if _could_be_sources(by_outline, is_new, names, answers):
        groups = _merged(groups, by_outline)
        # A pale texture can eat into an outline, and joining too much is the safe mistake.
        alone = np.flatnonzero((np.bincount(groups)[groups] == 1)[:stimuli])
        groups = join_groups(groups, alone, looks.similar_outlines(alone))
        found_by.append("their outlines")
    _ask_about_numbered_sources(names, answers, stimuli, groups)
    return Families(groups, found_by)


def _parts_of_names(names: Sequence[str]) -> Iterator[list[str]]:
    """Ways in which a name could give its source: a folder, or its first or last few words."""
    paths = [PurePosixPath(name.casefold()) for name in names]
    folders, words = [str(it.parent) for it in paths], [_WORD.findall(it.stem) for it in paths]
    yield folders
    longest = min(max(map(len, words)), 8)
    for count in range(1, longest + 1):
        for part in (slice(count), slice(-count, None), slice(-count), slice(count, None)):
            keys = [" ".join(own[part]) for own in words]
            yield keys
            yield [key and f"{folder}/{key}" for folder, key in zip(folders, keys, strict=True)]


def _gains_relatives(candidate: Indices, groups: Indices, stimuli: int) -> Flags:
    """Per stimulus, whether the candidate joins it to an image outside its group."""
    joined = _merged(groups, candidate)
    gains: Flags = (np.bincount(joined)[joined] > np.bincount(groups)[groups])[:stimuli]
    return gains


def _could_be_sources(
    candidate: Indices, is_new: Flags, names: Sequence[str], answers: Indices
) -> bool:
    """Classes and conditions show in names and pictures too, but they are few and large."""
    families = len(np.unique(candidate[: len(is_new)][is_new]))
    classes = len({name.partition("/")[0] for name in names if "/" in name})
    classes = max(classes, int(answers.max()) + 1)
    if is_new.mean() < _EVIDENT_SHARE or families < max(_FEWEST_FAMILIES, classes + 1):
        return False
    family_of, sizes, usual_answers = summarise_groups(answers, candidate)
    keeps_to_one_class = np.mean(usual_answers[family_of] == answers) >= 0.9
    # One scene may be shown with and without its target.
    return bool(keeps_to_one_class or np.median(sizes[family_of]) <= 4)


def _look_alike(candidate: Indices, is_new: Flags, groups: Indices, looks: Appearances) -> bool:
    probes = np.flatnonzero(is_new)
    probes = probes[:: -(-len(probes) // _MOST_PROBES)]
    joined = _merged(groups, candidate)
    return any(
        np.mean((nearest >= 0) & (joined[nearest] == joined[probes])) >= _CONFIRMING_SHARE
        for nearest in looks.nearest(probes, groups)
    )


def _ask_about_numbered_sources(
    names: Sequence[str], answers: Indices, stimuli: int, groups: Indices
) -> None:
    """Names like `obj12_left` suggest families. If the pictures don't, only the user knows."""
    paths = [PurePosixPath(name) for name in names]
    matches = [_NUMBERED_SOURCE.fullmatch(path.stem) for path in paths]
    keys = [f"{path.parent}/{it[1]}" if it else "" for path, it in zip(paths, matches, strict=True)]
    candidate = _first_with_key(keys)
    is_new = _gains_relatives(candidate, groups, stimuli)
    # In a crossed design the same few endings follow every source.
    endings = [match[2] for match, new in zip(matches, is_new, strict=False) if match and new]
    if len(set(endings)) <= len(endings) / 4 and _could_be_sources(
        candidate, is_new, names, answers
    ):
        example = compress(names, candidate == candidate[is_new.argmax()])
        raise InputError(
            f"By their names, images such as {listing(example, 3)} may come from one source, and "
            "must then share a fold. If so, pass --group-pattern "
            f"'^((?:.*/)?[^/]*?\\d+)[-_. ]+[^\\d/][^/]*$' or --group-column; if they are "
            f"unrelated, --group-pattern {NO_FAMILIES}."
        )


def _first_with_key(keys: Sequence[str]) -> Indices:
    """Per image, the index of the first with the same key. An empty key joins nothing."""
    first: dict[str, int] = {}
    return np.array([first.setdefault(key, i) if key else i for i, key in enumerate(keys)], np.intp)


def _merged(groups: Indices, others: Indices) -> Indices:
    return join_groups(groups, np.arange(len(groups)), others)


def _joined(groups: Indices, keys: Sequence[str]) -> Indices:
    return _merged(groups, _first_with_key(keys))
