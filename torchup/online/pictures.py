"""Heat maps and a band chart for TensorBoard.

They are drawn with Pillow, because `torchup.figures` takes several times as long for these four
pictures as a whole logged run does. experiments/benchmarks/online.py measures that.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

# Small enough for a TensorBoard card, which drops pixels from a larger picture.
_WIDTH, _HEIGHT = 300, 200
_LEFT, _TOP, _RIGHT, _BOTTOM = 50, 8, 234, 162
_MOST_STATES, _MOST_ACTIONS, _MOST_BANDS, _MOST_TICKS = 184, 77, 8, 9
_INK, _FAINT = (31, 41, 51), (228, 231, 235)
# Samples of viridis, and Okabe and Ito's colours.
_RAMP = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
_LINES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` of the indices below `count`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


class _Canvas:
    """A frame with the states from left to right."""

    def __init__(self, states: Sequence[Any], caption: str = "state") -> None:
        self.image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
        self.draw = ImageDraw.Draw(self.image, "RGBA")
        self._font, self._n_states = ImageFont.load_default(11), len(states)
        longest = max(len(str(states[i])) for i in (0, -1))
        most = _MOST_TICKS if longest < 3 else 5 if longest < 7 else 3
        for state in range(0, len(states), -(-len(states) // most)):
            self.text(self.x(state), _BOTTOM + 12, str(states[state])[:12], "mm")
        self.text((_LEFT + _RIGHT) / 2, _BOTTOM + 30, caption, "mm")

    def x(self, state: Any) -> Any:
        return _LEFT + (state + 0.5) / self._n_states * (_RIGHT - _LEFT)

    def text(self, x: float, y: float, text: str, anchor: str, colour: Any = _INK) -> None:
        self.draw.text((x, y), " ".join(text.split()), fill=colour, font=self._font, anchor=anchor)

    def paste(self, shares: np.ndarray, left: int, right: int) -> None:
        """Colour a table of numbers from 0 to 1; NaN is grey."""
        stops = np.linspace(0, 1, len(_RAMP))
        colours = np.stack([np.interp(shares, stops, channel) for channel in _RAMP.T], -1)
        cells = Image.fromarray(np.where(np.isnan(colours), _FAINT, colours).astype(np.uint8))
        size = right - left, _BOTTOM - _TOP
        self.image.paste(cells.resize(size, Image.Resampling.NEAREST), (left, _TOP))


def _range(low: np.ndarray, high: np.ndarray) -> tuple[float, float]:
    if np.isnan(low).all():
        return 0.0, 1.0
    bottom, top = float(np.nanmin(low)), float(np.nanmax(high))
    return bottom, top if top > bottom else bottom + max(abs(bottom), 1.0)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.3g}"


def _height(share: Any) -> Any:
    return _BOTTOM - share * (_BOTTOM - _TOP)


def heat_map(
    table: np.ndarray,
    states: Sequence[Any],
    actions: Sequence[str],
    *,
    log_scale: bool = False,
    caption: str = "state",
) -> Image.Image:
    """An (S, A) table, thinned evenly if it is large. NaN is grey; so is 0 under `log_scale`."""
    cells = table[np.ix_(evenly(len(states), _MOST_STATES), evenly(len(actions), _MOST_ACTIONS))].T
    if log_scale:
        cells = np.log(np.where(cells > 0, cells, np.nan))
    low, high = _range(cells, cells)
    canvas = _Canvas(states, caption)
    canvas.paste((cells - low) / (high - low), _LEFT, _RIGHT)
    canvas.paste(np.linspace(1, 0, 64)[:, None], _RIGHT + 8, _RIGHT + 20)
    for share in (0, 0.5, 1):
        level = low + share * (high - low)
        shown = f"{np.exp(level):,.0f}" if log_scale else _number(level)
        canvas.text(_RIGHT + 24, _height(share), shown, "lm")
    for action in evenly(len(actions), _MOST_TICKS):
        canvas.text(
            _LEFT - 6, _height(1 - (action + 0.5) / len(actions)), actions[action][:7], "rm"
        )
    return canvas.image


def bands(
    q: np.ndarray, q_std: np.ndarray, states: Sequence[Any], actions: Sequence[str]
) -> Image.Image:
    """Q ± σQ over the states, a line for each of up to 8 actions. NaN is left out."""
    shown, drawn = evenly(len(states), _MOST_STATES), evenly(len(actions), _MOST_BANDS)
    centre, width = q[np.ix_(shown, drawn)], q_std[np.ix_(shown, drawn)]
    low, high = _range(centre - width, centre + width)
    canvas = _Canvas(states)
    for share in (0, 0.25, 0.5, 0.75, 1):
        canvas.draw.line([(_LEFT, _height(share)), (_RIGHT, _height(share))], fill=_FAINT)
        canvas.text(_LEFT - 6, _height(share), _number(low + share * (high - low)), "rm")
    for column, (action, colour) in enumerate(zip(drawn, _LINES, strict=False)):
        known = ~np.isnan(centre[:, column])
        under, middle, over = (
            list(zip(canvas.x(shown[known]), _height((y[known] - low) / (high - low)), strict=True))
            for y in (centre[:, column] + sign * width[:, column] for sign in (-1, 0, 1))
        )
        if len(middle) > 1:
            canvas.draw.polygon(under + over[::-1], fill=colour + "30")
        canvas.draw.line(middle if len(middle) > 1 else under + over, fill=colour, width=2)
        canvas.text(_RIGHT + 10, _TOP + 8 + 18 * column, actions[action][:8], "lm", colour)
    return canvas.image
