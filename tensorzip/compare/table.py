"""A report as text for people, and as JSON for programs."""

from typing import Any

from tensorzip.compare.measure import Report, Row
from tensorzip.io.text import aligned, printable

_COLUMNS = ("method", "bytes", "ratio", "compress MB/s", "decompress MB/s")


def heading(report: Report) -> str:
    """One line that says what was measured."""
    threads = "1 thread" if report.threads == 1 else f"{report.threads} threads (gzip, PNG, QOI and WebP use 1)"
    return printable(f"{report.name}: {report.description}, {threads}")


def as_text(report: Report) -> str:
    """The heading, an aligned table and the notes."""
    cells: list[tuple[str, ...]] = [_COLUMNS]
    cells += [
        (r.method, f"{r.compressed_bytes:,}", f"{r.ratio:.3f}", _speed(r.compress_speed), _speed(r.decompress_speed))
        for r in report.rows
    ]
    columns = []
    if any(row.squared_error is not None for row in report.rows):
        columns.append(["PSNR dB", *("exact" if row.psnr is None else f"{row.psnr:.2f}" for row in report.rows)])
    if any(row.max_error is not None for row in report.rows):
        title = "max error / value" if any(row.is_pointwise for row in report.rows) else "max error"
        columns.append([title, *(_max_error(row) for row in report.rows)])
    cells = [(*line, *more) for line, *more in zip(cells, *columns, strict=True)]
    lines = aligned(cells, "<".ljust(len(cells[0]), ">"))
    return "\n".join([heading(report), *lines, *(f"note: {note}" for note in report.notes)])


def as_json(report: Report) -> dict[str, Any]:
    """The same figures, unrounded."""
    return {
        "name": report.name,
        "description": report.description,
        "raw_bytes": report.rows[0].raw_bytes,
        "rows": [
            {
                "method": row.method,
                "bytes": row.compressed_bytes,
                "ratio": row.ratio,
                "compress_mb_per_s": row.compress_speed,
                "decompress_mb_per_s": row.decompress_speed,
                "lossy": row.is_lossy,
                "psnr": row.psnr,
                "max_error": row.max_error,
                "pointwise": row.is_pointwise,
            }
            for row in report.rows
        ],
        "notes": report.notes,
    }


def _max_error(row: Row) -> str:
    return f"{row.max_error:.4g}" if row.max_error else "-" if row.squared_error else "exact"


def _speed(speed: float | None) -> str:
    return "-" if speed is None else f"{speed:,.0f}" if speed >= 10 else f"{speed:.2f}"
