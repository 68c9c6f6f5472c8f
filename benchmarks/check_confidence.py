"""Calibrates a model of synthetic scenes on its validation pairs, and tests its confidence.

    python -m benchmarks.check_confidence [--model=DIR] [--validation_only] [--write]

It renders no training pairs but one, so it takes a few minutes even for the bundled model.
"""

import argparse
import dataclasses
from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import KFold

from medic_jax.config.checks import replace_settings
from medic_jax.datasets.loading import get_builder, load_dataset
from medic_jax.decoding.signals import Signals
from medic_jax.evaluation.confidence import confidence_measures
from medic_jax.evaluation.sentences import Printed
from medic_jax.evaluation.splits import CaptionedSplit, caption_split
from medic_jax.experiment.calibrate import fit_calibration, validation_signals, with_confidence
from medic_jax.inputs.aligned import align_dataset
from medic_jax.inputs.feature_cache import FeatureCache
from medic_jax.io import files
from medic_jax.io.table_formats import format_table
from medic_jax.runtime.allocator import keep_freed_memory
from medic_jax.storage.calibration import Calibration
from medic_jax.storage.export_folder import ExportFolder
from medic_jax.storage.locating import locate_model
from medic_jax.storage.model_card import model_card
from medic_jax.storage.trained_model import TrainedModel

LIKELIHOOD = ("log_likelihood_odds", "length", "says_no_change")
ABLATIONS = {
    "Likelihood": LIKELIHOOD,
    "and routers": (*LIKELIHOOD, "log_routers"),
    "and attributes": (*LIKELIHOOD, "log_routers", "log_attributes"),
    "and the probe": (),
}


def cross_validate(signals: Sequence[Signals], right: Sequence[bool]) -> list[float]:
    """Returns each caption's confidence, from a calibration that was fitted without it."""
    confidences = np.zeros(len(right))
    for fitted, held_out in KFold(10, shuffle=True, random_state=0).split(confidences):
        calibration = Calibration.fit([signals[i] for i in fitted], [right[i] for i in fitted], "")
        confidences[held_out] = [calibration(signals[i]) for i in held_out]
    return confidences.tolist()


def print_ablations(signals: Sequence[Signals], right: Sequence[bool]) -> None:
    rows = []
    for title, names in ABLATIONS.items():
        kept = [{name: row.get(name, 0) for name in names or row} for row in signals]
        measures = confidence_measures(cross_validate(kept, right), right)
        rows.append([title, measures["auc"], measures["ece"]])
    print(format_table(["Cross-validated on validation, %", "AUC", "calibration error"], rows))


def print_test(captioned: CaptionedSplit) -> None:
    confidences = np.array([prediction.confidence for prediction in captioned.predictions])
    right, rng = np.array(captioned.verdicts[1]), np.random.default_rng(0)
    measures = confidence_measures(confidences.tolist(), right.tolist())
    draws = rng.integers(len(right), size=(1000, len(right)))
    aucs = [confidence_measures(confidences[x].tolist(), right[x].tolist())["auc"] for x in draws]
    low, high = np.percentile(aucs, (2.5, 97.5))
    print(f"AUC {measures['auc']:.1f}% (95% bootstrap interval {low:.1f} to {high:.1f}).")
    print(f"Expected calibration error {measures['ece']:.1f}%, over these bins:")
    print(format_table(list(measures["bins"][0]), [[*row.values()] for row in measures["bins"]]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", metavar="DIR", help="(default: the bundled model)")
    parser.add_argument("--validation_only", action="store_true", help="while you choose signals")
    parser.add_argument("--write", action="store_true", help="store it in the exported model")
    args = parser.parse_args()
    keep_freed_memory()
    folder = locate_model(args.model)
    trained = TrainedModel.read(folder)
    settings = replace_settings(trained.settings, {"data.synthetic.train_pairs": 1})
    dataset = align_dataset(load_dataset(get_builder(settings.data)), settings.features)
    features = FeatureCache(trained.load_extractor())

    def caption(name: str) -> CaptionedSplit:
        split, model = dataset.splits[name], (trained.model, trained.variables, trained.spec)
        features.add(split.images, settings.features.batch_size, name)
        captioned = caption_split(*model, split.records, features, **sizes)
        judge = get_builder(settings.data).judge(name, split.records)
        return dataclasses.replace(captioned, judge=judge)

    sizes = {"batch_size": settings.eval.batch_size, "beam_size": settings.eval.beam_size}
    validation = caption("validation")
    print_ablations(validation_signals(validation, features)[0], validation.verdicts[1])
    if args.validation_only:
        return
    calibration = fit_calibration(validation, features, trained.step)
    test = with_confidence(caption("test"), calibration, features)
    scored = test.results(metrics=())
    print(f"\nTest: {Printed.of(scored).headline}")
    print_test(test)
    if args.write:
        export, results = ExportFolder(folder.path), folder.read_results(trained.step)
        results["test"] = scored | results["test"] | {"confidence": scored["confidence"]}
        calibration.write(export.calibration)
        files.write_json(export.results, results)
        files.write_text(export.card, model_card(trained, results))


if __name__ == "__main__":
    main()
