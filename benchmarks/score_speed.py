"""Times `medic score` against pycocoevalcap on BLEU, ROUGE-L and CIDEr. The latter needs Java.

    python benchmarks/score_speed.py [--pairs=8000] [--rounds=5]

Each side is a whole process that reads the same two files. The time is CPU time, Java's included,
and the rounds alternate. It fails if the scores differ or ours is the slower.
"""

import argparse
import json
import math
import random
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

REFERENCE_SCRIPT = """
import json, sys
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

def read(path):
    captions = json.load(open(path))
    records = {key: [{"caption": text} for text in texts] for key, texts in captions.items()}
    return PTBTokenizer().tokenize(records)

guesses, truths = map(read, sys.argv[1:])
bleu, _ = Bleu(4).compute_score(truths, guesses, verbose=0)
scores = {f"BLEU-{n}": value for n, value in enumerate(bleu, start=1)}
scores["ROUGE-L"] = Rouge().compute_score(truths, guesses)[0]
scores["CIDEr"] = Cider().compute_score(truths, guesses)[0]
print(json.dumps({"scores": {name: 100 * value for name, value in scores.items()}}))
"""

OBJECT = (
    ("the small", "the tiny", "the large", "the big", "the"),
    ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"),
    ("rubber", "matte", "metal", "shiny"),
    ("cube", "block", "sphere", "ball", "cylinder", "thing"),
)
RELATIONS = ("behind", "in front of", "that is left of", "on the right side of")
ENDINGS = ("became red", "turned shiny", "has appeared", "is no longer there", "moved")
REFERENCES_PER_PAIR = 6


def write_corpus(path: Path, pairs: int, captions_per_pair: int, rng: random.Random) -> str:
    """Captions in CLEVR-Change's manner, nearly all distinct so that no cache helps."""

    def caption() -> str:
        return " ".join(map(rng.choice, (*OBJECT, RELATIONS, *OBJECT, ENDINGS))) + "."

    corpus = {index: [caption() for _ in range(captions_per_pair)] for index in range(pairs)}
    path.write_text(json.dumps(corpus))
    return str(path)


def timed(arguments: list[str]) -> tuple[float, dict[str, float]]:
    """The CPU seconds of a Python process and its children, and the scores that it prints."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, json.loads(done.stdout)["scores"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=8_000)
    parser.add_argument("--rounds", type=int, default=5)
    args, rng = parser.parse_args(), random.Random(0)

    with tempfile.TemporaryDirectory() as folder:
        guesses = write_corpus(Path(folder, "predictions.json"), args.pairs, 1, rng)
        truths = write_corpus(Path(folder, "references.json"), args.pairs, REFERENCES_PER_PAIR, rng)
        flags = [f"--predictions={guesses}", f"--references={truths}", "--metrics=BLEU,ROUGE,CIDEr"]
        commands = {
            "medic score": ["-m", "medic_jax.main", "score", "--json", *flags],
            "pycocoevalcap": ["-c", REFERENCE_SCRIPT, guesses, truths],
        }
        rounds = [[timed(command) for command in commands.values()] for _ in range(args.rounds)]

    (_, ours), (_, theirs) = rounds[0]
    if wrong := [name for name in theirs if not math.isclose(ours[name], theirs[name])]:
        sys.exit(f"The scores differ: {', '.join(wrong)}.")
    medians = []
    for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds = [time for time, _ in results]
        medians.append(statistics.median(seconds))
        print(f"{name:14} {medians[-1]:5.1f} s  ({min(seconds):.1f} to {max(seconds):.1f})")
    if medians[0] > medians[1]:
        sys.exit("medic score is the slower.")


if __name__ == "__main__":
    main()
