"""Prints the rows of the serving benchmark."""

from targets import verdict


def print_cells(name: str, first: str, second: str, ratio: str, rest: str) -> None:
    print(f"{name:<52}{first:>10}{second:>10}{ratio:>7}  {rest}".rstrip(), flush=True)


def print_heading(title: str, first: str, second: str) -> None:
    print()
    print_cells(title, first, second, "ratio", "target")


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def print_ratio(name: str, value: float, base: float, *targets: str, note: str = "") -> None:
    """The ratio has to meet every one of the targets."""
    ratio = value / base
    verdicts = {verdict(ratio, target) for target in targets}
    outcome = "MISSED" if "MISSED" in verdicts else "".join(verdicts)
    rest = "  ".join(filter(None, [", ".join(targets), outcome, note]))
    print_cells(name, figure(value), figure(base), f"{ratio:.2f}", rest)


def print_value(name: str, value: float, target: str) -> None:
    print_cells(name, figure(value), "", "", f"{target}  {verdict(value, target)}")
