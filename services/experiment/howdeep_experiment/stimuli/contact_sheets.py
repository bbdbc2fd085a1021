"""Pages of numbered thumbnails, for finding mislabelled images and people by eye."""

import textwrap
from collections.abc import Sequence
from math import ceil
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

COLUMNS, TILES = 10, 60
_THUMBNAIL, _GAP, _CAPTION, _TITLE = 160, 10, 44, 40


def draw_sheet(tiles: Sequence[tuple[Path, str]], path: Path) -> None:
    """`tiles` holds each image's file and its name."""
    width, height = _THUMBNAIL + _GAP, _THUMBNAIL + _CAPTION + _GAP
    size = (COLUMNS * width + _GAP, ceil(len(tiles) / COLUMNS) * height + _TITLE)
    sheet = Image.new("RGB", size, "#dddddd")  # On white, a white background would not show.
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(11)
    pen.text((_GAP, _GAP), path.name, "black", ImageFont.load_default(18))
    for position, (file, name) in enumerate(tiles):
        row, column = divmod(position, COLUMNS)
        left, top = _GAP + column * width, _TITLE + row * height
        with Image.open(file) as image:
            thumbnail = image.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BILINEAR)
        sheet.paste(thumbnail, (left, top))
        end = name if len(name) <= 66 else f"...{name[-63:]}"
        lines = textwrap.wrap(f"{position + 1}: {end}", 25, break_on_hyphens=False)
        pen.multiline_text((left, top + _THUMBNAIL + 2), "\n".join(lines), "black", font, spacing=2)
    sheet.save(path, quality=88)
