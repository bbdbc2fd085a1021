"""Everything that users store has a format version. Earlier ones open; later ones are refused."""

from howdeep_proto.errors import HowdeepError, InputError


def check_version(
    found: object, newest: int, what: str, error: type[HowdeepError] = InputError
) -> None:
    """`what` names the stored thing, as the start of a sentence."""
    if not isinstance(found, int) or found < 1:
        raise error(f"{what} is damaged: it has no format version. Restore it from a copy.")
    if found > newest:
        raise error(
            f"{what} comes from a newer howdeep: it has format version {found}, and this one "
            f"reads up to {newest}. Upgrade howdeep."
        )
