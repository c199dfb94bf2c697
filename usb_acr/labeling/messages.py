"""Text that both the terminal and the pages show."""

from typing import Any


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def format_change(change: dict[str, Any]) -> str:
    """`change` is that key of results.json."""
    points, low, high = (100 * x for x in (change["balanced_accuracy"], *change["interval"]))
    added = f", with {format_count(count, 'more label')}" if (count := change["added_labels"]) > 0 else ""
    return (
        f"Change since {change['since']}{added}: {points:+.1f} points "
        f"(95% interval {low:+.1f} to {high:+.1f}). Of the {change['images']} images that both evaluated, "
        f"{change['became_right']} became correct and {change['became_wrong']} incorrect."
    )
