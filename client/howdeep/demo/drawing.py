"""Draws the demo's stimuli: animals and objects in landscapes, from plain to hard to make out."""

from colorsys import hsv_to_rgb
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageChops, ImageDraw

from howdeep.demo.outlines import ANIMALS, OBJECTS, Figure, Pen
from howdeep_proto.progress import Progress, silent

SIZE = 224
# Pillow's shapes have jagged edges, so they are drawn larger and scaled down.
_CANVAS = 2 * SIZE


def draw_stimuli(folder: Path, count: int, seed: int, progress: Progress = silent) -> None:
    """Half in `animal` and half in `object`; a higher number is a harder picture."""
    classes = {"animal": ANIMALS, "object": OBJECTS}
    for number in range(count):
        label, figures = list(classes.items())[number % 2]
        figure = figures[number // 2 % len(figures)]
        picture = _picture(figure, number / count, np.random.default_rng([seed, number]))
        (folder / label).mkdir(parents=True, exist_ok=True)
        picture.save(folder / label / f"{number:03}-{figure.__name__}.jpg", quality=92)
        progress("Drawing stimuli", number + 1, count)


def _picture(figure: Figure, difficulty: float, rng: Generator) -> Image.Image:
    """Difficulty, from 0 to 1, makes the figure smaller, fainter and more hidden by grass."""
    hue = rng.uniform(0.1, 0.4)
    scene = _landscape(hue, rng)
    sprite = _sprite(figure, 1 - 0.45 * difficulty * rng.random(), rng)
    sprite.putalpha(sprite.getchannel("A").point(lambda a: a * (1 - 0.45 * difficulty)))
    left, top = rng.uniform([0.2, 0.5], [0.8, 1]) * (_CANVAS - sprite.width)
    scene.paste(sprite, (int(left), int(top)), sprite)
    grass = ImageDraw.Draw(scene)
    for _ in range(int(15 + 90 * difficulty * rng.random())):
        x, y = rng.uniform([0, 0.65], [1, 1.1]) * _CANVAS
        lean, height = rng.uniform([-35, 30], [35, 60 + 110 * difficulty])
        blade = [(x - 3, y), (x + lean / 3, y - height * 0.6), (x + lean, y - height), (x + 4, y)]
        grass.polygon(blade, _colour(hue, 0.6, rng.uniform(0.3, 0.75)))
    return scene.reduce(2)


def _landscape(hue: float, rng: Generator) -> Image.Image:
    fade = Image.linear_gradient("L").resize((_CANVAS, _CANVAS))
    sky = Image.new("RGB", fade.size, _colour(rng.uniform(0.5, 0.65), rng.uniform(0.15, 0.55), 0.9))
    sky.paste(_colour(rng.uniform(0.05, 0.15), 0.15, 1), mask=fade)
    xs = np.linspace(0, _CANVAS, 40)
    for nearness in (0, 0.5, 1):
        waves = np.sin(xs / rng.uniform(50, 130) + rng.uniform(0, 7)) * rng.uniform(8, 30)
        ridge = zip(xs, (0.35 + 0.28 * nearness) * _CANVAS + waves, strict=True)
        ImageDraw.Draw(sky).polygon(
            [*ridge, (_CANVAS, _CANVAS), (0, _CANVAS)],
            _colour(hue + 0.12 * (1 - nearness), 0.2 + 0.3 * nearness, 0.8 - 0.15 * nearness),
        )
    return _mottled(sky, 60, 6, rng)


def _sprite(figure: Figure, scale: float, rng: Generator) -> Image.Image:
    """Both classes draw colours and textures alike, so that only shape tells them apart."""
    sprite = Image.new("RGBA", (int(_CANVAS * 0.85 * scale),) * 2)
    hue, saturation, value = rng.uniform([-0.45, 0.3, 0.6], [0.15, 0.8, 0.95])
    main, shade = _colour(hue, saturation, value), _colour(hue, saturation, value * 0.6)
    figure(Pen(sprite, main, shade), rng)
    textured = _mottled(sprite.convert("RGB"), int(rng.integers(10, 60)), rng.uniform(4, 22), rng)
    textured.putalpha(sprite.getchannel("A"))
    if rng.random() < 0.5:
        textured = textured.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return textured.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)


def _mottled(image: Image.Image, cells: int, strength: float, rng: Generator) -> Image.Image:
    levels = rng.normal(128, strength, (cells, cells)).clip(0, 255).astype(np.uint8)
    blotches = Image.fromarray(levels).resize(image.size, Image.Resampling.BICUBIC)
    return ImageChops.add(image, blotches.convert("RGB"), offset=-128)


def _colour(hue: float, saturation: float, value: float) -> tuple[int, int, int]:
    red, green, blue = (round(255 * part) for part in hsv_to_rgb(hue % 1, saturation, value))
    return red, green, blue
