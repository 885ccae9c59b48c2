"""A label and a colour for each run or group, and never the same for two."""

import colorsys
from collections import defaultdict
from collections.abc import Sequence

from writers.read import configs
from writers.read.sweep import Column, Group, Sweep

# Tableau's ten, which matplotlib's users know, with the grey last.
PALETTE = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#e377c2", "#17becf", "#bcbd22", "#7f7f7f"),
)


def labels(groups: Sequence[Group]) -> tuple[str, list[str]]:
    """Of many groups, the keys stand once above their values."""
    is_brief = len(groups) > 6 and bool(groups[0].shared)
    texts = [
        (", ".join(value for _, value in each.shared) if is_brief else each.label)
        + f" ({len(each.runs)} runs)" * (len(each.runs) > 1)
        for each in groups
    ]
    return ", ".join(key for key, _ in groups[0].shared) * is_brief, texts


def colours(sweep: Sweep, groups: Sequence[Group]) -> list[str]:
    """Of more than ten, those that differ only in the later keys, as seeds do, share a hue."""
    if len(groups) <= len(PALETTE):
        return list(PALETTE[: len(groups)])
    keys = [Column("key", key) for key in sweep.keys]
    while keys:
        kin = defaultdict(list)
        for place, group in enumerate(groups):
            kin[tuple(configs.comparable(key.of(group.runs[0])) for key in keys)].append(place)
        if 1 < len(kin) <= len(PALETTE):
            shaded = {
                place: _shade(colour, number / max(len(places) - 1, 1))
                for colour, places in zip(PALETTE, kin.values(), strict=False)
                for number, place in enumerate(places)
            }
            return [shaded[place] for place in range(len(groups))]
        keys.pop()
    hues = [0.85 * place / len(groups) for place in range(len(groups))]
    return [_hex(hue, (0.35, 0.55)[place % 2], 0.7) for place, hue in enumerate(hues)]


def _shade(colour: str, share: float) -> str:
    hue, _, saturation = colorsys.rgb_to_hls(*(byte / 255 for byte in bytes.fromhex(colour[1:])))
    return _hex(hue, 0.34 + 0.32 * share, saturation)


def _hex(hue: float, lightness: float, saturation: float) -> str:
    parts = colorsys.hls_to_rgb(hue, lightness, saturation)
    return "#" + bytes(round(255 * part) for part in parts).hex()


def printable(text: str) -> str:
    """Control characters are spelled out, so that a name can't drive the terminal."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return text
