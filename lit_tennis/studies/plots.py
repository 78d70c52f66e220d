"""The curves of groups of runs."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from lit_tennis.runs.plots import render, score_axes
from lit_tennis.studies.statistics import Band


def comparison(panels: dict[str, dict[str, Band]], labels: Sequence[str], format: str) -> bytes:
    """One panel for each metric, with one band for each group of runs."""
    figure = Figure(figsize=(10, 3.8 + 0.22 * len(labels)), layout="constrained")
    lines = {}
    for axes, (title, bands) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        score_axes(axes, title)
        for label, band in bands.items():
            colour = f"C{labels.index(label)}"
            (lines[label],) = axes.plot(
                band.frames, band.centre, color=colour, marker="o" if len(band.frames) == 1 else ""
            )
            axes.fill_between(band.frames, band.low, band.high, color=colour, alpha=0.2, linewidth=0)
    legend = figure.legend(
        lines.values(), lines.keys(), loc="outside lower center", frameon=False, fontsize="small",
        title="interquartile mean over runs, with a 95% bootstrap interval", title_fontsize="small",
    )  # fmt: skip
    for text in legend.get_texts():
        text.set_parse_math(False)
    return render(figure, format)
