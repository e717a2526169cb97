"""Plots step time against tree size, with the floor, from the JSON of `treespec bench step`. It needs matplotlib.

python tests/bench/step_plot.py eight.json seven.json --output step.svg
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.lines import Line2D

STYLE = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "treespec",  # the same figures give the same file
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
}
FLOOR = {"linestyle": "--", "linewidth": 1}


def traits(report, context):
    """What can tell one curve from another."""
    target = report["target"]
    cut = target["layers"] < target["model_layers"]
    return [
        report["device"],
        report["dtype"],
        f"one rank of {target['ranks']}",
        f"rank {target['rank']}" if target["rank"] else "",
        f"{context:,} tokens of context",
        f"{target['layers']} of {target['model_layers']} layers" if cut else "",
        "within sm_120's limits" if report["sm120_limits"] else "",
        "general kernels" if report["portable_kernels"] else "",
    ]


def curves_of(report):
    for context in sorted({step["context"] for step in report["steps"]}):
        steps = [step for step in report["steps"] if step["context"] == context]
        yield traits(report, context), sorted(steps, key=lambda step: step["rows"])


def draw(curves, conditions):
    shared = [trait for trait in curves[0][0] if trait and all(trait in others for others, _ in curves)]
    figure, axes = plt.subplots(figsize=(7.2, 4.2), layout="constrained")
    lines = []
    for own, steps in curves:
        rows = [step["rows"] for step in steps]
        label = ", ".join(trait for trait in own if trait and trait not in shared) or "measured"
        lines += axes.plot(rows, [step["seconds"] * 1e3 for step in steps], marker="o", markersize=4, label=label)
        axes.plot(rows, [step["floor_seconds"] * 1e3 for step in steps], color=lines[-1].get_color(), **FLOOR)
    floor = Line2D([], [], color="gray", label="floor: bytes read at the measured bandwidth", **FLOOR)
    axes.legend(handles=[*lines, floor], frameon=False, fontsize=9)
    axes.set(xlabel="Nodes in the tree", ylabel="Step time, ms", xlim=(0, None), ylim=(0, None))
    axes.set_xticks(sorted({step["rows"] for _, steps in curves for step in steps}))
    axes.set_title(f"{', '.join(shared)}\n{conditions}", loc="left", fontsize=10)
    axes.grid(axis="y", color="0.9")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reports", nargs="+", type=Path, help="each from `treespec bench step --json`")
    parser.add_argument("--output", type=Path, required=True, help="the SVG file to write")
    parser.add_argument("--context", type=int, help="plot only the steps at this context")
    options = parser.parse_args()

    reports, curves = [], []
    for path in options.reports:
        try:
            reports.append(json.loads(path.read_text()))
            curves += [curve for curve in curves_of(reports[-1]) if options.context in (None, curve[1][0]["context"])]
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"{path} cannot be read as a report of `treespec bench step --json`: {error!r}")
    if not curves:
        parser.error("the reports hold no steps to plot")
    with plt.rc_context(STYLE):
        draw(curves, reports[0]["conditions"]).savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
