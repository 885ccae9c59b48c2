"""Runs and their metrics as plain tables, and those as JSON, CSV, Markdown, LaTeX or HTML."""

import csv
import html
import io
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from writers.read import configs, names
from writers.read.standings import Figure, Standings, row_of
from writers.read.sweep import MISSING, Column, Group, Sweep

# What a spreadsheet would take for a formula, a number, a date or a truth value.
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NOT_TEXT = re.compile(rf"""[-=+@'"#$€£.,(\d\s]|(true|false)$|({_MONTHS})[a-z]*[-/ .]?\d+$""", re.I)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}"} | {mark: f"\\{mark}" for mark in "&%$#_{}"}


class Sheet(NamedTuple):
    """A cell is plain data, None, or a `Figure`. `about` is for a program, and `notes` for all."""

    columns: list[str]
    rows: list[list[Any]]
    notes: Sequence[str] = ()
    about: dict[str, Any] | None = None


def of_runs(standings: Standings) -> Sheet:
    own = ["runs" if standings.is_grouped else "run", "status", "step"]
    figures = standings.figures()
    taken = {*own, "notes", *standings.metrics}
    keys = [str(key) if key.name in taken else key.name for key in standings.keys]
    has_notes = not standings.is_grouped and any(row.runs[0].labels.notes for row in standings.rows)
    rows = []
    for row in standings.rows:
        steps = [run.step for run in row.runs if run.step is not None]
        cells: list[Any] = [len(row.runs) if standings.is_grouped else row.label, row.status()]
        cells += [max(steps, default=None), *(_plain(row.value(key)) for key in standings.keys)]
        cells += [row.figures.get(each) for each in figures]
        rows.append(cells + [row.runs[0].labels.notes] * has_notes)
    order = standings.order
    about = {"sorted_by": order and str(order), "better": standings.directions}
    notes = [*standings.verdict(), *standings.caveats()]
    spans = {row.label: row.progress() for row in standings.rows if " to " in row.progress()}
    notes += [f"The runs of {label} end at steps {span}." for label, span in spans.items()]
    return Sheet([*own, *keys, *map(str, figures), *["notes"] * has_notes], rows, notes, about)


def _plain(value: Any) -> Any:
    """To YAML, ``1e-3`` is text."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]*)?e-[0-9]+", value):
        return float(value)
    return None if value is MISSING else value


def of_metrics(sweep: Sweep, groups: Sequence[Group], metrics: Sequence[str]) -> Sheet:
    """A row for each run or group, and metric."""
    directions, rows = {name: names.direction(sweep.series[name]) for name in metrics}, []
    for group in groups:
        figures, scores = row_of(group, directions).figures, group.runs[0].scores(metrics)
        for name in [each for each in metrics if Column("last", each) in figures]:
            best = getattr(scores.get(name), directions[name] or "best", None)
            step = best.step if best and len(group.runs) == 1 else None
            own = [figures.get(Column(kind, name)) for kind in ("last", "best")]
            rows.append([group.label, name, *own, step, directions[name]])
    return Sheet(["run", "metric", "last", "best", "best_step", "better"], rows)


def _as_data(sheet: Sheet) -> Sheet:
    """A figure becomes its exact value, and what else some have to say becomes more columns."""
    extras: dict[str, Callable[[Figure], Any]] = {
        "std": lambda figure: figure.deviation,
        "runs": lambda figure: figure.runs if figure.runs > 1 else None,
        "is_median": lambda figure: figure.is_smoothed or None,
    }
    columns: dict[str, list[Any]] = {}
    for place, name in enumerate(sheet.columns):
        cells = [row[place] for row in sheet.rows]
        columns[name] = [cell.mean if isinstance(cell, Figure) else cell for cell in cells]
        for suffix, read in extras.items():
            more = [read(cell) if isinstance(cell, Figure) else None for cell in cells]
            columns |= {f"{name}:{suffix}": more} if any(e is not None for e in more) else {}
    return sheet._replace(
        columns=[*columns], rows=[*map(list, zip(*columns.values(), strict=True))]
    )


def strict(value: Any) -> Any:
    """As JSON can hold it. A number that isn't finite becomes its name, as in ``metrics.json``."""
    if isinstance(value, dict):
        return {str(key): strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(strict, value)]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def as_text_in_a_spreadsheet(text: str) -> str:
    return f"'{text}" if _NOT_TEXT.match(text) else text


def _json(sheet: Sheet) -> str:
    sheet = _as_data(sheet)
    rows = [dict(zip(sheet.columns, row, strict=True)) for row in sheet.rows]
    document = (sheet.about or {}) | {"rows": rows, "notes": list(sheet.notes)}
    return json.dumps(strict(document), indent=2, allow_nan=False) + "\n"


def _csv(sheet: Sheet) -> str:
    def cell(value: Any) -> Any:
        is_plain = value is None or isinstance(value, int | float)
        return strict(value) if is_plain else as_text_in_a_spreadsheet(configs.as_text(value))

    sheet, file = _as_data(sheet), io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows([*map(cell, row)] for row in [sheet.columns, *sheet.rows])
    return file.getvalue()


def _texts(sheet: Sheet, escape: Callable[[str], str]) -> list[list[str]]:
    """The header and the rows, for people to read."""

    def text(cell: Any) -> str:
        shown = str(cell) if isinstance(cell, Figure) else configs.as_text(cell)
        return escape("-" if cell is None else " ".join(shown.split()))

    return [[*map(text, row)] for row in [sheet.columns, *sheet.rows]]


def _are_numbers(sheet: Sheet) -> list[bool]:
    return [
        all(isinstance(row[place], Figure | int | float | None) for row in sheet.rows)
        for place in range(len(sheet.columns))
    ]


def _markdown(sheet: Sheet) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    header, *rows = _texts(sheet, escape)
    rule = ["--:" if is_a_number else "---" for is_a_number in _are_numbers(sheet)]
    table = "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])
    return table + "".join(f"\n{escape(' '.join(note.split()))}\n" for note in sheet.notes)


def _latex(sheet: Sheet) -> str:
    """With the rules of the package booktabs."""
    header, *rows = _texts(sheet, lambda text: text.translate(str.maketrans(_LATEX)))
    alignment = "".join("r" if each else "l" for each in _are_numbers(sheet))
    lines = [f"\\begin{{tabular}}{{{alignment}}}", r"\toprule", " & ".join(header) + r" \\"]
    lines += [r"\midrule", *(" & ".join(row) + r" \\" for row in rows), r"\bottomrule"]
    lines += [r"\end{tabular}", *(f"% {' '.join(note.split())}" for note in sheet.notes)]
    return "\n".join(lines) + "\n"


def as_html(sheet: Sheet, most: int) -> str:
    """A notebook would take what is between dollars for mathematics."""

    def escape(text: str) -> str:
        return html.escape(text).replace("$", "<span>$</span>")

    header, *rows = _texts(sheet._replace(rows=sheet.rows[:most]), escape)
    body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
    more = [f"{len(sheet.rows) - most:,} more rows are left out."] * (len(sheet.rows) > most)
    notes = "".join(f"<p>{escape(note)}</p>" for note in [*more, *sheet.notes])
    head = f"<tr><th>{'</th><th>'.join(header)}</th></tr>"
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    return f'<div class="tex2jax_ignore">{table}{notes}</div>'


FORMATS = {"json": _json, "csv": _csv, "markdown": _markdown, "latex": _latex}
