import pytest

from howdeep_proto.errors import InputError
from howdeep_proto.files.versions import check_version


def test_earlier_versions_open_and_a_later_one_is_refused():
    check_version(1, 2, "The file")
    check_version(2, 2, "The file")
    with pytest.raises(InputError, match=r"The file .* version 3, .* up to 2\. Upgrade"):
        check_version(3, 2, "The file")


@pytest.mark.parametrize("found", [None, 0, "1", 1.5])
def test_what_is_no_version_is_called_damage(found):
    with pytest.raises(InputError, match="damaged"):
        check_version(found, 2, "The file")
