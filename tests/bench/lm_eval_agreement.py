"""Has lm-eval score a small multiple-choice task through the server's completions, and through transformers in float32.

It needs lm-eval with its extras `api` and `hf`. It fails unless both choose the same answers, with log-likelihoods
within the tolerance. Options that it does not know go to treespec serve.
"""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_DATASETS_OFFLINE": "1"}

import lm_eval
import numpy as np
from lm_eval.tasks import TaskManager
from stage import TREESPEC

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Peru": "Lima", "Kenya": "Nairobi", "Iceland": "Reykjavík"}
CAPITALS |= {
    "Canada": "Ottawa",
    "Turkey": "Ankara",
    "Colombia": "Bogotá",
    "India": "New Delhi",
    "Australia": "Canberra",
}


def questions():
    facts = [[(f"What is the capital of {country}?", city) for country, city in CAPITALS.items()]]
    facts += [[(f"What is {n} times {n + 3}?", str(n * (n + 3))) for n in range(2, 12)]]
    for group in facts:
        for index, (question, _) in enumerate(group):
            right = index % 4
            choices = [group[(index + at - right) % len(group)][1] for at in range(4)]
            yield {"question": question, "choices": choices, "answer": right}


def write_task(folder):
    data = Path(folder, "questions.jsonl")
    data.write_text("".join(json.dumps(each) + "\n" for each in questions()))
    task = {
        "task": "facts",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": folder},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}],
    }
    Path(folder, "facts.yaml").write_text(json.dumps(task))


@contextlib.contextmanager
def serving(model, engine):
    command = [TREESPEC, "serve", "--model", model, "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--quiet", *engine]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stdout if line.startswith("http on ")).split()[-1]
        finally:
            server.terminate()


def score(folder, back_end, arguments):
    """Gives the accuracy, and the log-likelihoods as [questions, choices]."""
    tasks = TaskManager(include_path=folder, include_defaults=False)
    result = lm_eval.simple_evaluate(back_end, arguments, ["facts"], batch_size=8, device="cpu", task_manager=tasks)
    samples = sorted(result["samples"]["facts"], key=lambda sample: sample["doc_id"])
    likelihoods = [[likelihood for likelihood, _ in sample["filtered_resps"]] for sample in samples]
    return result["results"]["facts"]["acc,none"], np.array(likelihoods, float)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a name")
    parser.add_argument("--tolerance", type=float, default=1e-3, help="for one answer's log-likelihood")
    options, engine = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as folder:
        write_task(folder)
        with serving(options.model, engine) as address:
            arguments = {"model": options.model, "base_url": f"http://{address}/v1/completions"}
            our_accuracy, ours = score(folder, "local-completions", arguments)
        their_accuracy, theirs = score(folder, "hf", {"pretrained": options.model, "dtype": "float32"})
    difference = np.abs(ours - theirs).max()
    same = int((ours.argmax(1) == theirs.argmax(1)).sum())
    print(f"accuracy: treespec {our_accuracy:.3f}, transformers {their_accuracy:.3f}")
    print(f"the same choice for {same} of {len(ours)} questions; log-likelihoods differ by at most {difference:.2g}")
    if same < len(ours) or not difference <= options.tolerance:
        raise SystemExit("the two disagree")


if __name__ == "__main__":
    main()
