"""Writes every bundle and model folder that the C tests read: python -m refs.generate DIR"""

import argparse
import hashlib
import os
from pathlib import Path

# NumPy reads this as it loads. One thread is faster on these small products, and its sums do not depend on the cores.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from refs.cases import attention, beams, models, trees, write_cases


def _source_digest() -> str:
    package = Path(__file__).parent
    sources = sorted([*package.glob("*.py"), *package.glob("cases/*.py")])
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


def _write_all(folder: Path) -> None:
    write_cases(folder / "trees.kdtr", trees.cases())
    write_cases(folder / "attention.kdtr", attention.cases())
    for name, spec in models.BUNDLES.items():
        models.write_bundle(folder / f"{name}.kdtr", spec)
    models.write_poisoned_target(folder / "poisoned")
    models.write_poisoned_target(folder / "poisoned_hybrid", models.TARGETS["qwen3_5"])
    pairs = {name: models.write_pair(folder / name, *specs) for name, specs in models.PAIRS.items()}
    write_cases(folder / "pairs.kdtr", pairs)
    write_cases(folder / "beams.kdtr", beams.write_all(folder / "beams"))
    targets = models.lone_targets()
    cases = {name: models.write_lone_target(folder / "targets" / name, target) for name, target in targets.items()}
    write_cases(folder / "targets.kdtr", cases)


def generate(folder: Path) -> bool:
    """Returns False, and writes nothing, if the folder holds all that the present sources wrote there."""
    stamp = folder / "generated.txt"  # the sources' digest, then the files
    digest = _source_digest()
    recorded = stamp.read_text().splitlines() if stamp.exists() else []
    if recorded[:1] == [digest] and all((folder / file).exists() for file in recorded[1:]):
        return False
    folder.mkdir(parents=True, exist_ok=True)
    stamp.unlink(missing_ok=True)
    _write_all(folder)
    files = sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
    stamp.write_text("".join(f"{line}\n" for line in [digest, *files]))
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the bundles and model folders that the C tests read.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print(f"{folder}: {'written' if generate(folder) else 'up to date'}")


if __name__ == "__main__":
    main()
