"""Prints the benchmarks' tables: our figure, the peer's, their ratio and the verdict."""

from collections.abc import Callable
from functools import partial

from targets import verdict


def four_digits(value: float) -> str:
    return f"{value:.4g}"


def two_decimals(value: float) -> str:
    return f"{value:.2f}"


def three_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def print_cells(name: str, first: str, second: str, ratio: str = "", rest: str = "") -> None:
    print(f"{name:<66}{first:>10}{second:>10}{ratio:>12}  {rest}".rstrip(), flush=True)


def heading(title: str = "measure", first: str = "kvyard", second: str = "peer") -> None:
    print()
    print_cells(title, first, second, "ratio", "target")


def row(
    name: str,
    ours: float,
    peer: float | None,
    *targets: str,
    unit: str = "",
    note: str = "",
    peer_may_be_zero: bool = False,
    figure: Callable[[float], str] = four_digits,
) -> None:
    """Every target bounds the ratio, or our figure if there is no peer."""
    if peer is None:
        value, theirs, ratio = ours, "", ""
    else:
        value = float("inf") if peer_may_be_zero and not peer else ours / peer
        theirs, ratio = figure(peer), f"{unit:<5}{value:>6.2f}"
    verdicts = {verdict(value, target) for target in targets}
    outcome = "MISSED" if "MISSED" in verdicts else "".join(verdicts)
    rest = "  ".join(filter(None, [", ".join(targets), outcome, note]))
    print_cells(name, figure(ours), theirs, ratio, rest)


decimal_row = partial(row, figure=two_decimals)
rounded_row = partial(row, figure=three_digits)
