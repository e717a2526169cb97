"""Projects a round of Kimi on eight RTX PRO 6000 cards from one card's measurements. This is arithmetic, not a timing.

FOLDER holds the JSON of three runs, each with --sm120-limits:

    uniform.json     treespec bench step --model ... --drafter ... --ranks 7 --sums link --json
    correlated.json  the same with --routing correlated
    sums.json        treespec bench kernels --only sum/ --json
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RECORDED = Path(__file__).parent / "kimi" / "h200"
GRPC_SECONDS = 126e-6  # from round_overhead.py
COMPARED_ROWS = 8
VLLM_ROUND_SECONDS = (20e-3, 22.5e-3)  # implied by the local-inference-lab/rtx6kpro wiki's runs with 7 drafts


@dataclass(frozen=True)
class Assumptions:
    """What one card cannot show. The figures are published ones, for such cards, and docs/performance.md names them."""

    routing: str
    bytes_per_second: float
    sum_seconds: float  # of COMPARED_ROWS rows, among eight or more cards
    prefetch_gain: float  # of a step, with 128 MB of L2

    def __str__(self) -> str:
        return (
            f"{self.routing} routing, {self.bytes_per_second / 1e12} TB/s, {self.sum_seconds * 1e6:.0f} us for a sum "
            f"of {COMPARED_ROWS} rows, {self.prefetch_gain:.0%} saved by prefetching"
        )


ENDS = {"Fast": Assumptions("correlated", 1.65e12, 22e-6, 0.07), "Slow": Assumptions("uniform", 1.5e12, 26e-6, 0.0)}


@dataclass(frozen=True)
class Round:
    """In seconds."""

    step: float
    draft: float

    @property
    def total(self) -> float:
        return self.step + self.draft + GRPC_SECONDS


def on_slower_memory(case: dict[str, float], assumed: Assumptions) -> float:
    """The bytes take longer to read, and the rest of the time stays as it was."""
    return case["seconds"] - case["floor_seconds"] + case["bytes"] / assumed.bytes_per_second


def project(report: dict[str, Any], link_seconds: float, assumed: Assumptions) -> dict[int, Round]:
    """Rounds by their rows. Every sum gains what real cards add to the link's time at COMPARED_ROWS rows."""
    if "host memory" not in report["conditions"] or report["routing"] != assumed.routing:
        raise ValueError(f"{assumed.routing}.json is not from --sums link --routing {assumed.routing}")
    sums = 2 * report["target"]["layers"] * (assumed.sum_seconds - link_seconds)
    draft = report["drafter_rounds"][-1]
    return {
        step["rows"]: Round(
            step=(on_slower_memory(step, assumed) + sums) * (1 - assumed.prefetch_gain),
            draft=on_slower_memory(draft, assumed) if step["rows"] > 1 else 0.0,
        )
        for step in report["steps"]
        if step["context"] == draft["context"]
    }


def milliseconds(low: float, high: float) -> str:
    return f"{low * 1e3:.1f} to {high * 1e3:.1f}" if high > 0 else "none"


def describe(fast: dict[int, Round], slow: dict[int, Round]) -> list[str]:
    lines = ["Projected, not measured.", *(f"{name} end: {assumed}." for name, assumed in ENDS.items()), ""]
    lines += ["| Rows | Step, ms | Draft | Round | Accepted length at which it pays |", "|---" * 5 + "|"]
    for rows, low in fast.items():
        high = slow[rows]
        times = (milliseconds(getattr(low, part), getattr(high, part)) for part in ("step", "draft", "total"))
        pays = sorted([low.total / fast[1].total, high.total / slow[1].total])
        length = f"{pays[0]:.1f} to {pays[1]:.1f}" if rows > 1 else "-"
        lines.append(f"| {rows} | {' | '.join(times)} | {length} |")
    least, most = VLLM_ROUND_SECONDS[0] / slow[COMPARED_ROWS].total, VLLM_ROUND_SECONDS[1] / fast[COMPARED_ROWS].total
    return [
        *lines,
        "",
        f"vLLM's round of {COMPARED_ROWS} rows takes {milliseconds(*VLLM_ROUND_SECONDS)} ms. At an equal accepted "
        f"length, treespec would be {least:.2f} to {most:.2f} times as fast.",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=RECORDED, help="by default, an H200's recorded runs")
    folder = parser.parse_args().folder

    def read(name: str) -> Any:
        return json.loads((folder / f"{name}.json").read_bytes())

    try:
        link_seconds = read("sums")[f"sum/rows{COMPARED_ROWS}"] / 1e6
        print("\n".join(describe(*(project(read(end.routing), link_seconds, end) for end in ENDS.values()))))
    except (OSError, ValueError, LookupError, TypeError) as error:
        parser.error(f"{folder} must hold runs with a drafter and with 1 and {COMPARED_ROWS} rows: {error!r}")


if __name__ == "__main__":
    main()
