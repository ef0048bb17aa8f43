"""Evidently's classification report of a Parquet file, for an environment of its own: IN.parquet OUT.html."""

import os
import sys


def main(source, target):
    os.environ.update(DO_NOT_TRACK="1", EVIDENTLY_DISABLE_TELEMETRY="1")
    import evidently
    import pandas
    from evidently.presets import ClassificationPreset

    task = evidently.BinaryClassification(target="y", prediction_probas="s", pos_label=1)
    dataset = evidently.Dataset.from_pandas(
        pandas.read_parquet(source, columns=["y", "s"]), evidently.DataDefinition(classification=[task])
    )
    snapshot = evidently.Report(metrics=[ClassificationPreset()]).run(dataset)
    snapshot.save_html(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
