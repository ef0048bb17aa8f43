"""NannyML on the checks of the flights audit, for an environment of its own: ROWS.parquet FIRST LAST.

It is fitted on the 28 days before FIRST, and prints as JSON its CPU seconds, without imports, and the days with alerts.
"""

import json
import os
import sys
import time
import warnings

FEATURES = ["dep_delay", "distance", "visib", "precip"]


def alerts(calculator, reference, analysis):
    found = calculator.fit(reference).calculate(analysis).filter(period="analysis").to_df(multilevel=False)
    alerted = found[[name for name in found if name.endswith("alert")]].fillna(False).astype(bool).any(axis=1)
    return set(found.loc[alerted, "chunk_key"])


def main(source, first, last):
    os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"
    warnings.simplefilter("ignore")
    import nannyml
    import pandas

    began, start = time.process_time(), pandas.Timestamp(first)
    wanted = [
        ("time", ">=", start - pandas.Timedelta(days=28)),
        ("time", "<", pandas.Timestamp(last) + pandas.Timedelta(days=1)),
    ]
    rows = pandas.read_parquet(source, filters=wanted).astype({"label": int})
    daily, days = {"timestamp_column_name": "time", "chunk_period": "D"}, rows["time"].dt.date.nunique()
    found = {"performance": set(), "overall": set(), "rest": set()}
    for part in [rows, *(group for column in ("origin", "carrier") for _, group in rows.groupby(column))]:
        reference, analysis = part[part["time"] < start], part[part["time"] >= start]
        if len(part) < 30 * days or analysis.empty:  # as the audit skips them
            continue
        roles = {"y_true": "label", "y_pred_proba": "score", "problem_type": "classification_binary"}
        own = alerts(nannyml.PerformanceCalculator(metrics=["roc_auc"], **roles, **daily), reference, analysis)
        found["performance"] |= own
        others = [
            nannyml.MissingValuesCalculator(column_names=FEATURES, **daily),
            nannyml.SummaryStatsAvgCalculator(column_names=FEATURES, **daily),  # for a change of unit
            nannyml.SummaryStatsStdCalculator(column_names=FEATURES, **daily),  # for a constant column
            nannyml.NumericalRangeCalculator(column_names=FEATURES, **daily),  # for values never seen
        ]
        if part is rows:
            found["overall"] |= own
            others.append(nannyml.SummaryStatsRowCountCalculator(**daily))
            others.append(nannyml.UnivariateDriftCalculator(column_names=["score"], **daily))
        for calculator in others:
            found["rest"] |= alerts(calculator, reference, analysis)
    print(json.dumps({"seconds": time.process_time() - began} | {name: sorted(own) for name, own in found.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
