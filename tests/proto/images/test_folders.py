import hashlib

import pytest

from howdeep_proto.errors import ConflictError
from howdeep_proto.images.folders import ImageFile


@pytest.mark.parametrize("first_use", [ImageFile.read, lambda image: image.sha256])
def test_every_read_gives_the_bytes_of_the_digest(tmp_path, first_use):
    image = ImageFile("a.png", tmp_path / "a.png")
    image.path.write_bytes(b"one")
    first_use(image)
    image.path.write_bytes(b"two")
    assert image.sha256 == hashlib.sha256(b"one").hexdigest()
    with pytest.raises(ConflictError, match=r"'a\.png' changed"):
        image.read()
    image.path.write_bytes(b"one")
    assert image.read() == b"one"
