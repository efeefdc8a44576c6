"""The results as Markdown tables, and as a chart."""

import statistics
from html import escape

TITLES = {
    "builder": "builder",
    "empty": "builder, nothing downloaded",
    "pip": "pip under QEMU",
    "uv": "uv under QEMU",
    "native": "uv, native",
}
_PHASES = {
    "find and fetch": ("find", "fetch"),
    "requirements": ("build-dependencies", "backend-dependencies"),
    "first hook": ("get-requires",),
    "metadata": ("metadata",),
    "build": ("build",),
    "checks": ("finish",),
}
_APPLICATIONS = {
    "eight libraries: a first run": ("application", "first"),
    "eight libraries: one version changed": ("application", "changed"),
    "eight libraries: nothing changed": ("application", "unchanged"),
    "JupyterLab's lock: a first run": ("lock", "first"),
    "JupyterLab's lock: nothing changed": ("lock", "unchanged"),
    "a dry run of 100 packages, CPU": ("100 packages", "builder"),
    "a dry run of 1,000 packages, CPU": ("1000 packages", "builder"),
    "a dry run of PySide6-Essentials, CPU": ("libraries", "builder"),
}
_COLOURS = {"uv": "#9aa5b1", "builder": "#c51a4a", "native": "#3e4c59"}


def tables(results, specs, rust):
    parts = [part(results, each) for each in (specs, rust) for part in (_times, _ratios, _phases)]
    return "\n\n".join([*parts, _applications(results), _others(results, specs)])


def _table(header, rows):
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _label(spec):
    return spec.replace("==", " ")


def _times(results, specs):
    def cell(spec, name):
        runs = results.runs(spec, name)
        mark = {1: "¹", 2: "²"}.get(len(runs), "")
        return f"{statistics.median(runs):.1f}{mark}" if runs else ""

    rows = [[_label(spec), *(cell(spec, name) for name in TITLES)] for spec in specs]
    return _table(["seconds", *TITLES.values()], rows)


def _ratio(results, spec, slower, faster):
    times = results.median(spec, slower), results.median(spec, faster)
    return times[0] / times[1] if all(times) else None


def _ratios(results, specs):
    lines = []
    for name in ("pip", "uv", "native"):
        ratios = {s: r for s in specs if (r := _ratio(results, s, name, "builder"))}
        if ratios:
            each = ", ".join(f"{s.partition('==')[0]} {r:.2f}" for s, r in ratios.items())
            mean = statistics.geometric_mean(ratios.values())
            lines.append(
                f"- {TITLES[name]} takes {mean:.2f} times as long (geometric mean): {each}"
            )
    return "\n".join(lines)


def _phases(results, specs):
    rows = []
    for spec in specs:
        if runs := results.runs(spec, "phases"):
            times = [
                statistics.median(sum(run.get(name, 0) for name in names) for run in runs)
                for names in _PHASES.values()
            ]
            times.append(results.median(spec, "builder") - sum(times))
            rows.append([_label(spec), *(f"{time:.1f}" for time in times)])
    return _table(["seconds", *_PHASES, "the rest"], rows)


def _applications(results):
    rows = []
    for title, (subject, name) in _APPLICATIONS.items():
        if ours := results.median(subject, name):
            uv = results.median(subject, "uv")
            rows.append([title, f"{ours:.1f}", f"{uv:.2f}", f"{ours / uv:.1f}"])
    return _table(["seconds", "builder", "uv, for the host", "times as long"], rows)


def _others(results, specs):
    figures = {
        "a repeated request, s": results.median("small", "repeat"),
        "--help, s": results.median("small", "help"),
        "first wheel, s": results.median("first", "builder"),
        "its longest silence, s": results.median("first", "silence"),
        "mmdebstrap, s": results.median("first", "mmdebstrap"),
        "pip in that root, s": results.median("first", "pip"),
        "same bytes in that root": results.runs("first", "same"),
        "same bytes with --emulate-all": [same for s in specs for same in results.runs(s, "same")],
    }
    figures |= {
        f"peak memory, {name}, MB": results.median("memory", name)
        for name in ("usual", "page", "sdist")
    }
    return "\n".join(f"- {name}: {value}" for name, value in figures.items() if value)


def chart(results, specs):
    """For each package, a bar for how many times as fast as pip under QEMU each contender is."""
    left, top, width, bar, row = 200, 56, 480, 11, 45
    speeds = {
        spec: {name: _ratio(results, spec, "pip", name) or 0 for name in _COLOURS} for spec in specs
    }
    scale = width / max(1, *(speed for each in speeds.values() for speed in each.values()))
    shapes = [_text(10, 20, "Times as fast as pip under QEMU", 'font-size="15" font-weight="bold"')]
    for n, (name, colour) in enumerate(_COLOURS.items()):
        x = left + 140 * n
        shapes += _bar(x, 33, bar, bar, colour), _text(x + 16, 43, TITLES[name])
    for n, (spec, each) in enumerate(speeds.items()):
        shapes.append(_text(left - 8, top + n * row + 22, _label(spec), 'text-anchor="end"'))
        for k, (name, speed) in enumerate(each.items()):
            y = top + n * row + k * (bar + 1)
            shapes.append(_bar(left, y, speed * scale, bar, _COLOURS[name]))
            shapes.append(_text(left + speed * scale + 4, y + 10, f"{speed:.1f}", 'font-size="11"'))
    size = f'width="{left + width + 40}" height="{top + row * len(specs)}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([start, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def _bar(x, y, width, height, colour):
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def _text(x, y, text, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(text)}</text>'
