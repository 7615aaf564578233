"""A paper's figure: metrics, smoothing, labels, formats, and the statistics across tasks."""

import csv
import xml.etree.ElementTree as xml

import numpy as np
import pypdf
import pytest

from dopa_ext import ConfigError
from dopa_ext.analysis.across_tasks import probability_of_improvement, share_above
from dopa_ext.analysis.report_files import write_report
from tests.support import fake_run, snapshot

# [runs, tasks]. The expected figures are rliable 1.2.0's, from 3,000 and 5,000 resamples.
X = np.array([[0.1, 0.9, 0.4], [0.5, 0.7, 0.4], [0.3, 1.2, 0], [0.8, 0.6, 0.5], [0.2, 1, 0.9]])
Y = np.array([[0.2, 0.5, 0.4], [0.1, 0.8, 0.1], [0.6, 0.3, 0.2], [0, 0.6, 0.7]])


def test_the_probability_of_improvement_is_rliables():
    estimate, *interval = probability_of_improvement(X.T, Y.T)
    assert estimate == pytest.approx(0.725)
    assert interval == pytest.approx([0.517, 0.908], abs=0.02)


def test_the_performance_profile_is_rliables():
    expected = [[14 / 15, 0.6, 1 / 3], [0.8, 0.4, 2 / 15], [1, 0.8, 8 / 15]]
    np.testing.assert_allclose(share_above(X.T, np.array([0, 0.4, 0.75])), expected)


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_groups_are_compared_over_the_tasks_that_they_share(tmp_path):
    for name, scores in {"x": X, "y": Y}.items():
        for (seed, task), score in np.ndenumerate(scores):
            agent, scale = f"create_agent.agent_name = '{name}'", 10**task
            fake_run(tmp_path / f"{name}{seed}{task}", [0, score * scale], agent, name=f"T{task}")
    write_report([tmp_path], tmp_path / "out", figure_format="svg")
    (row,) = table(tmp_path / "out/improvement.csv")
    assert (row["group"], row["over"], float(row["probability"])) == (
        "x",
        "y",
        pytest.approx(0.725),
    )
    # Halfway between each task's worst and best is 0.4, 0.75 and 0.45.
    (half,) = [r for r in table(tmp_path / "out/profiles.csv")[:201] if r["threshold"] == "0.5"]
    assert float(half["share"]) == pytest.approx((2 + 3 + 2) / 15)
    assert (tmp_path / "out/profiles.svg").exists()


def test_any_metric_is_smoothed_within_each_run_and_tabulated(tmp_path):
    fake_run(tmp_path / "a", [0, 4, None, 8], planned=4)
    fake_run(tmp_path / "b", [2, 2, None, 6], planned=4)
    write_report([tmp_path], tmp_path / "out", ["return", "steps"], against="time", smooth=2)
    rows = [(r["metric"], r["steps"], float(r["mean"])) for r in table(tmp_path / "out/curves.csv")]
    assert rows[:3] == [
        ("eval_return", "100", 1),
        ("eval_return", "200", 2),
        ("eval_return", "400", 5),
    ]
    assert [mean for _, _, mean in rows[3:]] == [100, 150, 250, 350]


@pytest.mark.parametrize(("seeds", "faint_lines", "bands"), [(2, 2, 0), (5, 0, 1)])
def test_few_seeds_are_drawn_themselves(seeds, faint_lines, bands, tmp_path):
    for seed in range(seeds):
        fake_run(tmp_path / str(seed), [seed, 2 * seed])
    write_report([tmp_path], tmp_path / "out", figure_format="svg", against="steps")
    svg = (tmp_path / "out/curves.svg").read_text()
    assert (svg.count("stroke-opacity: 0.45"), svg.count("fill-opacity: 0.15")) == (
        faint_lines,
        bands,
    )


LABEL = "=1+1 <b>$x_$ & a=b"


def test_a_label_names_its_setting_and_stays_text(tmp_path, caplog):
    caplog.set_level("INFO")
    for rate in (1, 2):
        for seed in (0, 1):
            fake_run(
                tmp_path / f"rate={rate},seed={seed}", [0, rate], f"Adam.learning_rate = {rate}"
            )
    for name in ("pdf", "svg", "pdf", "svg"):  # The second replaces the first.
        write_report(
            [tmp_path], tmp_path / "out", [], name, "steps", labels=[f"rate=1,seed=0={LABEL}"]
        )
    out = tmp_path / "out"
    assert f"{LABEL} (2 seeds)" in pypdf.PdfReader(out / "curves.pdf").pages[0].extract_text()
    assert f"{LABEL} (2 seeds)" in xml.parse(out / "curves.svg").getroot().itertext()
    assert not caplog.records
    assert "<b>" not in (out / "index.html").read_text()
    for name in ("curves.csv", "scores.csv"):
        assert {row["group"] for row in table(out / name)} == {f"'{LABEL}", "others"}


def test_labels_tell_apart_folders_with_equal_bindings(tmp_path):
    fake_run(tmp_path / "mine/0", [0, 5])
    fake_run(tmp_path / "base/0", [0, 3])
    labels = [f"{tmp_path / 'mine'}=Ours", f"{tmp_path / 'base'}=DQN"]
    write_report([tmp_path], tmp_path / "out", labels=labels)
    scores = {row["group"]: row["score"] for row in table(tmp_path / "out/scores.csv")}
    assert scores == {"Ours": "5.0", "DQN": "3.0"}


@pytest.mark.parametrize(
    ("options", "mine", "words"),
    [
        ({"metrics": ["eval_retrun"]}, None, "Did you mean 'eval_return'"),
        ({"labels": ["absent=x"]}, None, "names no folder"),
        ({"labels": ["a"]}, None, "names no folder"),
        ({"labels": ["a=two\nlines"]}, None, "one line"),
        ({"labels": ["/usr=x"]}, None, "none of this report's runs"),
        ({"figure_format": "pdf"}, "curves.pdf", "cannot tell"),
        ({"figure_format": "svg"}, "curves.svg", "cannot tell"),
        ({}, "curves.csv", "cannot tell"),
    ],
)
def test_wrong_input_changes_nothing(options, mine, words, tmp_path):
    fake_run(tmp_path / "a", [1, 2])
    (tmp_path / (mine or "notes")).write_text("%PDF- mine")
    before = snapshot(tmp_path)
    with pytest.raises(ConfigError, match=words):
        write_report([tmp_path], tmp_path, **options)
    assert snapshot(tmp_path) == before
