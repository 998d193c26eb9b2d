"""Draws each workload's ratio to its fastest peer."""

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from suite.runners import PORTABLE, WORKLOADS

_TUNED, _HELD_OUT, _MARKS = "#7fb1e0", "#f0b46c", "#222222"
_TIMES = "\N{MULTIPLICATION SIGN}"
# Text stays text, and the same figures give the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 10}


def draw(standings, path):
    with rc_context(_STYLE):
        figure = Figure(figsize=(8, 1.5 + 0.3 * len(standings)), layout="constrained")
        axes = figure.subplots()
        _draw_bars(axes, standings)
        _label(axes, standings)
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _draw_bars(axes, standings):
    for is_held_out, colour, label in (False, _TUNED, "tuned on"), (True, _HELD_OUT, "held out"):
        ratios = {
            row: standing.ratio
            for row, standing in enumerate(standings)
            if standing.ratio and WORKLOADS[standing.name].is_held_out == is_held_out
        }
        if ratios:
            widths = [ratio - 1 for ratio in ratios.values()]
            axes.barh(list(ratios), widths, 0.7, left=1, color=colour, label=label)
    portable = {row: s.portable_ratio for row, s in enumerate(standings) if s.portable_ratio}
    if portable:
        axes.plot(portable.values(), list(portable), "D", color=_MARKS, ms=4, label=PORTABLE)


def _label(axes, standings):
    ratios = [1, *filter(None, (r for s in standings for r in (s.ratio, s.portable_ratio)))]
    for row, standing in enumerate(standings):
        text = f"{standing.ratio:.3g}{_TIMES} {standing.peer}" if standing.ratio else "no result"
        end = max(1, standing.ratio or 1, standing.portable_ratio or 1)
        axes.annotate(text, (end, row), (6, 0), textcoords="offset points", va="center")
    axes.axvline(1, color=_MARKS, linewidth=1)
    axes.set_xscale("log")
    axes.set(xlim=(min(ratios) / 1.2, max(ratios) * 3), ylim=(len(standings) - 0.5, -0.5))
    axes.set_xlabel("times as fast as the fastest peer")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}"))
    axes.set_yticks(range(len(standings)), [standing.name for standing in standings])
    axes.spines[["top", "right"]].set_visible(False)
