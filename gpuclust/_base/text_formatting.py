"""Plain-text tables and counts for reports."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]], left_columns: Sequence[int] = (0,)) -> str:
    """Return `rows` as lines. Columns other than `left_columns` are right-aligned."""
    texts = [[text if text.isprintable() else repr(text) for text in row] for row in rows]
    lengths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(length) if index in left_columns else text.rjust(length)
            for index, (text, length) in enumerate(zip(row, lengths, strict=True))
        ).rstrip()
        for row in texts
    )


def format_count(item_count: int, noun: str) -> str:
    """Return "1 row" or "2,000 rows"."""
    return f"{item_count:,} {noun}{'' if item_count == 1 else 's'}"
