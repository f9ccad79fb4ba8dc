"""Usage: plots.py PAGE PICTURE   Draws the headline figures from the tables of the page."""

import re
import statistics
import sys
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

OURS, PEER, OTHER_PEER = "#1f6fb2", "#9aa0a6", "#d9822b"

Table = list[list[str]]
Bar = tuple[str, list[float], str]  # a label; a figure, or the ends of a range; a colour


def table_of(page: str, start: str) -> Table:
    """The one whose first heading is that."""
    text = page[page.index(f"\n\n| {start} |") :].strip().partition("\n\n")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]


def figures(table: Table, start: str, *columns: int) -> list[float]:
    """The numbers in those cells of the one row that starts so."""
    [cells] = [cells for cells in table if cells[0].startswith(start)]
    text = " ".join(cells[column] for column in columns).replace(",", "")
    return [float(number) for number in re.findall(r"[\d.]+", text)]


def draw_bars(axes: Axes, title: str, unit: str, bars: list[Bar]) -> None:
    for place, (_, values, colour) in enumerate(bars):
        middle = statistics.mean(values)
        spread = max(values) - middle
        axes.barh(place, middle, color=colour, xerr=spread or None)
        label = " to ".join(f"{value:.3g}" for value in values)
        axes.annotate(label, (max(values), place), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(bars)), [label for label, _, _ in bars])
    axes.invert_yaxis()
    axes.margins(x=0.28)
    axes.set(title=title, xlabel=unit)


def draw_first_token(axes: Axes, page: str) -> None:
    def seconds(row: str, column: int) -> list[float]:
        table = table_of(page, "two runs")
        return [round(ms / 1000, 2) for ms in figures(table, f"first token, {row}", column)]

    bars = [
        ("llama-server, cold", seconds("cold", 2), PEER),
        ("kvyard, cold", seconds("cold", 1), OURS),
        ("kvyard, from another worker", seconds("with the prefix", 1), OURS),
        ("kvyard, on the same worker", seconds("warm", 1), OURS),
        ("llama-server, its own cache", seconds("warm", 2), PEER),
    ]
    draw_bars(axes, "First token, with a prefix of 2,000 tokens", "seconds; less is better", bars)


def draw_split(axes: Axes, page: str) -> None:
    table = table_of(page, "time to first token")
    rates = ["1 Mbit/s", "100 Mbit/s", "1 Gbit/s"]
    bars = [
        ("the decoder alone", figures(table, "the decoder alone", 1), PEER),
        *((f"split, {rate}", figures(table, f"split, at {rate}", 1), OURS) for rate in rates),
        ("the prefiller alone", figures(table, "the prefiller alone", 1), PEER),
    ]
    draw_bars(axes, "First token on a model of a Jetson", "seconds; less is better", bars)


def draw_gets(axes: Axes, page: str) -> None:
    redis, mooncake = table_of(page, "1 MiB, in GB/s"), table_of(page, "kvyard | Mooncake")
    races = [
        ("same host", "Redis", figures(redis, "get, shared memory", 2), PEER),
        ("TCP", "Redis", figures(redis, "get, TCP", 2), PEER),
        ("same host", "Mooncake", figures(mooncake, "a get through shared memory", 2), OTHER_PEER),
        ("TCP", "Mooncake", figures(mooncake, "a get over TCP", 2), OTHER_PEER),
    ]
    bars: list[Bar] = []
    for link, peer, (ours, theirs), colour in races:
        bars += [(f"{link}: kvyard", [ours], OURS), (peer, [theirs], colour)]
    draw_bars(axes, "Gets of 1 MiB, each pair from one run", "GB/s; more is better", bars)


def draw_hit_rates(axes: Axes, page: str) -> None:
    columns = range(1, 5)
    policies = {
        "kvyard": (OURS, "-"),
        "prefix-aware LRU": (OTHER_PEER, ":"),
        "plain LRU": (PEER, "--"),
    }
    for trace in ("agent trace", "conversation trace"):
        table = table_of(page, f"{trace}, by capacity in blocks")
        capacities = figures(table, trace, *columns)
        for policy, (colour, line) in policies.items():
            rates = figures(table, policy, *columns)
            axes.plot(capacities, rates, line, color=colour)
        axes.annotate(trace, (capacities[-1], rates[-1] + 0.03), ha="right")
    axes.legend(list(policies), frameon=False, loc="upper right")
    axes.set(title="Hit rate", xlabel="capacity in blocks", xscale="log", ylim=(0, 1.05))


def main(page: Path, picture: Path) -> None:
    # The salt and the missing date make the same tables give the same file.
    style = {"svg.fonttype": "none", "svg.hashsalt": "kvyard", "font.family": "sans-serif"}
    matplotlib.rcParams.update(style | {"axes.spines.top": False, "axes.spines.right": False})
    figure = Figure((11, 6.4), layout="constrained")
    panels = [draw_first_token, draw_split, draw_gets, draw_hit_rates]
    for draw, axes in zip(panels, figure.subplots(2, 2).flat, strict=True):
        draw(axes, page.read_text())
    figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
