"""The animals and objects that the demo draws, on a square that runs from 0 to 100."""

from collections.abc import Callable

from numpy.random import Generator
from PIL import Image, ImageDraw

Fill = str | tuple[int, int, int]
DARK, LIGHT = "#26221f", "#f1eee4"


class Pen:
    """Coordinates are x, y, x, y, ... The fill is the figure's main colour unless given."""

    def __init__(self, image: Image.Image, main: Fill, shade: Fill) -> None:
        self._draw, self._unit = ImageDraw.Draw(image), image.width / 100
        self.main, self.shade = main, shade

    def oval(self, x: float, y: float, wide: float, tall: float, fill: Fill = "") -> None:
        self._draw.ellipse(self._scaled(x - wide, y - tall, x + wide, y + tall), fill or self.main)

    def box(self, *corners: float, fill: Fill = "", rounding: float = 1) -> None:
        self._draw.rounded_rectangle(
            self._scaled(*corners), rounding * self._unit, fill or self.main
        )

    def polygon(self, *points: float, fill: Fill = "") -> None:
        self._draw.polygon(self._scaled(*points), fill or self.main)

    def stroke(self, *points: float, width: float, fill: Fill = "") -> None:
        self._draw.line(self._scaled(*points), fill or self.main, round(width * self._unit))
        for x, y in zip(points[::2], points[1::2], strict=True):
            self.oval(x, y, width / 2, width / 2, fill)

    def eye(self, x: float, y: float) -> None:
        self.oval(x, y, 2.2, 2.2, LIGHT)
        self.oval(x + 0.4, y, 1.4, 1.5, DARK)

    def _scaled(self, *numbers: float) -> list[float]:
        return [number * self._unit for number in numbers]


Figure = Callable[[Pen, Generator], None]


def grazer(pen: Pen, rng: Generator) -> None:
    head, feet, girth = rng.uniform([20, 76, 10], [42, 90, 16])
    for hip, fill in ((33, pen.shade), (57, pen.shade), (27, pen.main), (62, pen.main)):
        stride = rng.uniform(-6, 6)
        pen.stroke(hip, 56, hip + stride / 2 - 2, 70, hip + stride, feet, width=5, fill=fill)
    pen.stroke(23, 48, 14, rng.uniform(38, 56), 9, rng.uniform(36, 68), width=3, fill=pen.shade)
    pen.oval(44, 53, 24, girth)
    pen.stroke(62, 50, 74, head, width=11)
    pen.polygon(69, head - 3, 69, head - 15, 77, head - 5, fill=pen.shade)
    pen.oval(77, head, 9, 7)
    pen.stroke(80, head + 2, 88, head + 4, width=7)
    pen.oval(91, head + 3, 1.8, 1.8, DARK)
    pen.eye(79, head - 2)


def cat(pen: Pen, rng: Generator) -> None:
    wide, ears = rng.uniform([15, 6], [22, 15])
    pen.stroke(58, 83, 78, 80, 85, 68, rng.uniform(76, 92), 54, width=5, fill=pen.shade)
    pen.oval(48, 65, wide, 23)
    pen.oval(48, 62, 7, 12, LIGHT)
    pen.oval(48, 34, 16, 13)
    for side in (-1, 1):
        pen.polygon(48 + 15 * side, 30, 48 + 14 * side, ears, 48 + 3 * side, 23)
        pen.oval(48 + 8 * side, 87, 6, 3.5, pen.shade)
        pen.eye(48 + 6.5 * side, 32)
        for tip in (36, 42):
            pen.stroke(48 + 6 * side, 39, 48 + 22 * side, tip, width=0.5, fill=DARK)
    pen.polygon(45.5, 37, 50.5, 37, 48, 40.5, fill=DARK)


def bird(pen: Pen, rng: Generator) -> None:
    head, feet, beak = rng.uniform([18, 74, 82], [38, 92, 95])
    for hip in (43, 52):
        pen.stroke(hip, 60, hip - 2, feet, hip + 5, feet, width=1.6, fill=DARK)
    pen.polygon(32, 46, 6, rng.uniform(32, 52), 9, 58, 32, 60, fill=pen.shade)
    pen.oval(46, 53, 21, rng.uniform(11, 16))
    pen.stroke(58, 50, 68, head, width=rng.uniform(6, 13))
    pen.polygon(73, head - 3, beak, head + 1, 73, head + 4, fill="#e0a030")
    pen.oval(68, head, 8.5, 8)
    pen.polygon(56, 48, 44, 44, 22, 55, 42, 60, 53, 57, fill=pen.shade)
    pen.eye(70, head - 1)


def fish(pen: Pen, rng: Generator) -> None:
    tall, tail = rng.uniform([11, 10], [22, 20])
    pen.polygon(32, 50, 7, 50 - tail, 14, 50, 7, 50 + tail, fill=pen.shade)
    pen.polygon(38, 46, 40, 39 - tall, 68, 54 - tall, fill=pen.shade)
    pen.polygon(48, 54, 46, 58 + tall, 64, 46 + tall, fill=pen.shade)
    pen.oval(56, 50, 32, tall)
    pen.stroke(69, 43, 66, 50, 69, 57, width=1.2, fill=pen.shade)
    pen.polygon(61, 52, 48, 49, 50, 59, fill=pen.shade)
    pen.eye(77, 47)


def turtle(pen: Pen, rng: Generator) -> None:
    dome, head = rng.uniform([15, 42], [24, 58])
    for hip in (27, 59):
        pen.stroke(hip, 62, hip + rng.uniform(-7, 7), 78, width=8)
    pen.stroke(8, 66, 20, 61, width=3)
    pen.stroke(66, 60, 82, head, width=8)
    pen.oval(85, head, 8, 6)
    pen.oval(43, 70 - dome, 28, dome, pen.shade)
    for x, y in ((28, 1), (43, 1.45), (58, 1), (43, 0.6)):
        pen.oval(x, 70 - dome * y, 6, dome / 3.2)
    pen.eye(87, head - 1)


def house(pen: Pen, rng: Generator) -> None:
    half, eaves, ridge = rng.uniform([24, 38, 12], [35, 50, 28])
    pen.box(62, ridge + 2, 69, eaves)
    pen.box(50 - half, eaves, 50 + half, 84)
    pen.polygon(44 - half, eaves, 50, ridge, 56 + half, eaves, fill=pen.shade)
    pen.box(45, 63, 55, 84, fill=DARK)
    for x in (50 - half * 0.6, 50 + half * 0.6):
        pen.box(x - 5, eaves + 7, x + 5, eaves + 18, fill=LIGHT)


def car(pen: Pen, rng: Generator) -> None:
    roof, back, wheel = rng.uniform([26, 12, 7], [38, 30, 11])
    pen.polygon(back, 52, back + 7, roof, 63, roof, 76, 52, fill=pen.shade)
    pen.polygon(back + 7, 49, back + 10, roof + 3, 61, roof + 3, 69, 49, fill=LIGHT)
    pen.stroke(48, roof + 2, 48, 50, width=2.5, fill=pen.shade)
    pen.box(8, 50, 92, 68, rounding=6)
    for x in (27, 73):
        pen.oval(x, 68, wheel, wheel, DARK)
        pen.oval(x, 68, wheel / 2.5, wheel / 2.5, LIGHT)


def boat(pen: Pen, rng: Generator) -> None:
    top, mast, keel = rng.uniform([8, 42, 76], [24, 56, 86])
    pen.stroke(mast, top, mast, 68, width=2, fill=DARK)
    pen.polygon(mast + 2, top + 2, 84, 62, mast + 2, 62, fill=LIGHT)
    pen.polygon(mast - 2, top + 10, 18, 62, mast - 2, 62, fill=pen.shade)
    pen.polygon(9, 66, 91, 66, 75, keel, 22, keel)


def teapot(pen: Pen, rng: Generator) -> None:
    tall, spout = rng.uniform([17, 34], [26, 48])
    pen.stroke(30, 46, 16, 44, 11, 54, 16, 66, 30, 68, width=4, fill=pen.shade)
    pen.stroke(68, 64, 80, 57, 87, spout, width=6)
    pen.box(35, 52 + tall, 63, 59 + tall, fill=pen.shade)
    pen.oval(49, 57, 25, tall)
    pen.oval(49, 59 - tall, 13, 4, pen.shade)
    pen.oval(49, 53 - tall, 3, 3, DARK)


def chair(pen: Pen, rng: Generator) -> None:
    top, seat, half = rng.uniform([10, 50, 14], [24, 62, 22])
    for x in (46 - half, 46 + half):
        pen.stroke(x, top, x, 82, width=4, fill=pen.shade)
        pen.stroke(x + 10, seat + 8, x + 10, 90, width=4)
    for y in (top + 2, top + 15):
        pen.box(46 - half, y, 46 + half, y + 7)
    pen.polygon(44 - half, seat, 48 + half, seat, 59 + half, seat + 10, 53 - half, seat + 10)


ANIMALS = (grazer, cat, bird, fish, turtle)
OBJECTS = (house, car, boat, teapot, chair)
