"""CSV files have unrounded numbers, the other formats have formatted cells, and all escape the user's text."""

import csv
import json
from pathlib import Path

from orchestrator import report, status
from orchestrator.analysis.tables import build_leaderboard_table
from orchestrator.fileio.table_formats import Cell, format_csv, format_latex, format_markdown
from orchestrator.reporting.search_sections import build_search_sections
from orchestrator.reporting.sweep_results import SweepResults
from tests.analysis.simulated_sweeps import SHORT_TRAINING, build_scores
from tests.helpers import simulate_search


def parse_csv(text):
    return list(csv.DictReader(text.splitlines()))


def read_table(name):
    return parse_csv(Path("confirmed_sweep/tables", name).read_text())


def parse_floats(row, *columns):
    return [float(row[column]) for column in columns]


def test_user_text_is_escaped():
    rows = [{"target": "=1+1", "model": "<script>x</script>", "gain": "-0.5", "note": r"a|b & 5% \input"}]
    assert format_csv(rows, "@x").splitlines()[1] == r"'=1+1,<script>x</script>,-0.5,a|b & 5% \input,'@x"
    assert r"\<script\>x\</script\> | -0.5 | a\|b" in format_markdown(rows, "")
    assert r"a\textbar{}b \& 5\% \textbackslash{}input" in format_latex(rows, "")


def test_csv_escapes_only_text_values_of_cell():
    rows = [{"heading": Cell("text", {"name": "=1+1", "mean": -1e-7, "low": None})}]
    assert format_csv(rows, "") == "name,mean,low,protocol\n'=1+1,-1e-07,,\n"


def test_report_writes_unrounded_csv_and_formatted_markdown(format_v1):
    report("confirmed_sweep")
    summary = status("confirmed_sweep")

    reference, challenger, _ = read_table("verdict.csv")
    score, gain = summary.verdict.findings[1].scores["iou"], summary.verdict.findings[1].difference.gain
    difference_columns = "iou_difference_mean", "iou_difference_low", "iou_difference_high"
    assert parse_floats(challenger, "iou_mean", "iou_low", "iou_high") == [score.mean, score.low, score.high]
    assert parse_floats(challenger, *difference_columns) == [gain.mean, gain.low, gain.high]
    assert [reference[column] for column in difference_columns] == ["", "", ""]
    assert r"| -1.3 \[-4.8, +2.3\] | cannot tell |" in Path("confirmed_sweep/tables/verdict.md").read_text()

    columns = "trial", "steps", "val_iou", "val_pd", "val_fa", "params", "macs"
    expected_rows = [[trial[column] for column in columns] for trial in summary.trials]
    assert [parse_floats(row, *columns) for row in read_table("leaderboard.csv")] == expected_rows
    assert "| 2.4k | 98.2M |" in Path("confirmed_sweep/tables/leaderboard.md").read_text()

    model = json.loads(Path("confirmed_sweep/evidence.json").read_text())["models"][0]
    size_row, noise_row = read_table("sizes.csv")[0], read_table("noise.csv")[0]
    assert parse_floats(size_row, "min_area_pixels", "max_area_pixels", "iou") == [11, 30, model["sizes"][0]["iou"]]
    assert parse_floats(noise_row, "iou_sigma_0", "iou_sigma_10", "iou_sigma_20", "iou_sigma_30") == model["noise"]


def test_leaderboard_marks_pareto_front_and_leaves_failed_scores_empty(create_plan):
    def get_scores(config, steps):
        iou = {4: 0.5, 8: 0.7, 12: 0.6}.get(config["model.channels"])
        return None if iou is None else build_scores(iou) | {"peak_iou": iou}

    space = "rows: [{model.channels: 4}, {model.channels: 8}, {model.channels: 12}, {model.channels: 16}]"
    plan = create_plan(space, objectives=["iou", "params"], set=SHORT_TRAINING)
    sweep = SweepResults(plan.directory, plan.spec, simulate_search(plan, get_scores).state)
    rows = build_leaderboard_table(sweep.summary)
    assert [str(row["trial"]) for row in rows] == ["1*", "0*", "2", "3"]
    assert [(row["trial"], row["on_pareto_front"], row["val_iou"]) for row in parse_csv(format_csv(rows, ""))] == [
        ("1", "1", "0.7"),
        ("0", "1", "0.5"),
        ("2", "0", "0.6"),
        ("3", "0", ""),
    ]
    assert "Pareto front" in [section.title for section in build_search_sections(sweep)]
