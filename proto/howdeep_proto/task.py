"""Which classes are the targets."""

from collections.abc import Iterable, Sequence

from howdeep_proto.errors import InputError, listing

DEFAULT_TARGET = "animal"


def target_classes(labels: Iterable[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """The labels that `--target` names in any letter case. Some must be left as distractors."""
    classes = sorted(set(labels))
    names = {name.casefold() for name in wanted or [DEFAULT_TARGET]}
    if unknown := names - {label.casefold() for label in classes}:
        raise InputError(
            f"There is no class {listing(sorted(unknown))}. "
            f"Name the target with --target; the classes are {listing(classes, 20)}."
        )
    targets = tuple(label for label in classes if label.casefold() in names)
    if len(targets) == len(classes):
        raise InputError(
            f"There are only targets ({listing(targets)}). Distractors are needed too: "
            "check --target and any row filters."
        )
    return targets
