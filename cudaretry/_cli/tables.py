"""Output that suits both a terminal and a pipe."""

import sys
from collections.abc import Iterable, Sequence


def spell_out_controls(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def printable(text: object) -> str:
    """Spells out control characters, and whatever standard output cannot encode, as escapes."""
    encoding = sys.stdout.encoding or "ascii"
    return spell_out_controls(str(text)).encode(encoding, "backslashreplace").decode(encoding)


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    size, unit = next((each for each in units if seconds >= 2 * each[0]), (1, "s"))
    return f"{int(seconds // size)} {unit}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns on a terminal, else tab-separated lines. A cell that is None shows as "-"."""
    lines = [["-" if cell is None else printable(cell) for cell in row] for row in (header, *rows)]
    if not sys.stdout.isatty():
        for line in lines:
            print(*line, sep="\t")
        return
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, strict=True)
        print("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip())
