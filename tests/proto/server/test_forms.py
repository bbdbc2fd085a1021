import asyncio

import httpx
import pytest
from fastapi import HTTPException, Request
from hypothesis import given
from hypothesis import strategies as st

from howdeep_proto.errors import TooLargeError
from howdeep_proto.server.forms import _Request

HEAD = b'--b\r\nContent-Disposition: form-data; name="images"; filename="a"\r\n\r\n'


def read(kind, body, step=2**16, content_type="multipart/form-data; boundary=b"):
    """The form as a request of this class sees it, when the body comes `step` bytes at a time."""
    starts = iter(range(0, len(body) + 1, step))

    async def receive():
        end = (start := next(starts)) + step
        return {"type": "http.request", "body": body[start:end], "more_body": end < len(body)}

    async def parse():
        scope = {"type": "http", "headers": [(b"content-type", content_type.encode())]}
        form = await kind(scope, receive).form()
        items = [
            (name, it if isinstance(it, str) else (it.filename, it.size, it.file.read()))
            for name, it in form.multi_items()
        ]
        await form.close()
        return items

    return asyncio.run(parse())


names = st.text(st.characters(codec="utf-8", min_codepoint=32) | st.sampled_from('";\\/'))
contents = st.lists(st.binary() | st.sampled_from([b"\r\n", b"--", b"\r\n--"])).map(b"".join)


@given(st.lists(st.tuples(names, st.none() | names, contents), min_size=1), st.integers(1, 99))
def test_it_reads_what_starlette_reads(parts, step):
    files = [(name, (filename, content)) for name, filename, content in parts]
    request = httpx.Request("POST", "http://localhost", files=files)
    arguments = request.read(), step, request.headers["Content-Type"]
    found = read(_Request, *arguments)
    assert found == read(Request, *arguments) and len(found) == len(parts)


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (HEAD + b"one\r\n" + HEAD + b"cut short", "multipart/form-data; boundary=b"),
        (b"--b\r\nContent-Type: text/plain\r\n\r\nx\r\n--b--", "multipart/form-data; boundary=b"),
        (b"no form", "multipart/form-data; boundary=b"),
        (HEAD + b"one\r\n--b--", "multipart/form-data"),
    ],
)
def test_a_damaged_form_is_refused_whole(body, content_type):
    with pytest.raises(HTTPException, match="400"):
        read(_Request, body, content_type=content_type)


@pytest.mark.parametrize(("count", "size"), [(1, 2**20 + 1), (1101, 0)])
def test_fields_are_bounded(count, size):
    field = HEAD.replace(b'; filename="a"', b"") + b"x" * size + b"\r\n"
    with pytest.raises(TooLargeError):
        read(_Request, field * count + b"--b--")
