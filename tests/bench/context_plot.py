"""Plots one user's prefill and decoding against context, from the JSON of beside_vllm.py. It needs matplotlib."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from step_plot import STYLE

MODELS = {"kimi": "Kimi K2.6, one rank of 8", "qwen3": "Qwen3-8B"}
ENGINES = {"treespec": "treespec", "vllm": "vLLM"}
FIGURES = {"prefill_tokens_per_second": "Prefill, tokens/s", "step_ms": "A plain step, ms"}


def draw(results):
    size = (3.8 * len(results), 5.6)
    figure, grid = plt.subplots(len(FIGURES), len(results), figsize=size, layout="constrained", squeeze=False)
    for column, (model, engines) in zip(grid.T, results.items(), strict=True):
        column[0].set_title(f"{MODELS.get(model, model)}, random weights", loc="left", fontsize=10)
        column[-1].set_xlabel("Tokens of context")
        for axes, (key, label) in zip(column, FIGURES.items(), strict=True):
            for engine, name in ENGINES.items():
                steps = engines.get(engine, {"steps": []})["steps"]
                points = sorted((step["context"], step[key]) for step in steps if step["users"] == 1 and key in step)
                axes.plot(*zip(*points, strict=True), marker="o", markersize=4, label=name)
            axes.set(ylabel=label, xlim=(0, None), ylim=(0, 1.1 * axes.get_ylim()[1]))
            axes.locator_params(axis="x", nbins=4)
            axes.grid(axis="y", color="0.9")
    grid[0, 0].legend(frameon=False, fontsize=9)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the --json of beside_vllm.py")
    parser.add_argument("--output", type=Path, required=True, help="the SVG file to write")
    options = parser.parse_args()
    with plt.rc_context(STYLE):
        draw(json.loads(options.results.read_text())).savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
