"""The chart in the docs: a group of bars for each model, as SVG."""

from html import escape

_COLOURS = ("#2563eb", "#94a3b8", "#cbd5e1")
_BAR, _GAP, _LEFT, _SPAN = 18, 14, 110, 380


def bars(groups):
    """`groups` has the seconds of each runtime, for each model."""
    longest = max(seconds for times in groups.values() for seconds in times.values())
    parts, y = (
        ['<text x="10" y="22" font-weight="bold">Time for one run; shorter is better</text>'],
        36,
    )
    for model, times in groups.items():
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 31}" text-anchor="end">{escape(model)}</text>')
        for (runtime, seconds), colour in zip(times.items(), _COLOURS, strict=True):
            width = round(_SPAN * seconds / longest)
            label = f"{1e3 * seconds:.1f} ms, {escape(runtime)}"
            parts += [
                f'<rect x="{_LEFT}" y="{y}" width="{width}" height="{_BAR - 2}" fill="{colour}"/>',
                f'<text x="{_LEFT + width + 6}" y="{y + 13}">{label}</text>',
            ]
            y += _BAR
        y += _GAP
    size = f'width="{_LEFT + _SPAN + 170}" height="{y}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
