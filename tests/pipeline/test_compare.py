"""`samebits compare`: its tables against scipy's figures, and a project that is not ours."""

import csv
import shutil
import textwrap

import numpy as np
import pytest
from scipy import stats

from samebits.reports.compare.groups import group_runs
from samebits.reports.compare.runs import Run, _parse_other_runs
from samebits.reports.compare.table_formats import format_table
from samebits.reports.compare.tables import Display, build_long_table, build_wide_table
from tests.support.projects import Project, run

PLAIN, EVERY_DIGIT = Display(None, False, False), Display(None, True, True)


def a_run(seed, val, test, dataset="d", used=None, **given):
    given = {"dataset": dataset, "train.seed": str(seed), **given}
    scores = {"val": val, "test": test, "constant": dict.fromkeys(test, 9)}
    return Run("", given | (used or {}), given, scores, {"task": "regress"})


def test_groups_are_ranked_on_validation_and_names_stay_text(caplog):
    found = [("a_b|c", 0, 3, 1), ("=1+1", 0, 1, 5), ("=1+1", 1, 2, 7), ("=1+1", 1, 2, 7)]
    runs = [a_run(seed, {"rmse": v}, {"rmse": t}, name=name) for name, seed, v, t in found]
    groups = group_runs(runs, [], [], False)
    assert [(len(group.runs), group.test.mean) for group in groups] == [(2, 6), (1, 1)]
    assert "d,'=1+1,rmse,2,1.5," in format_table(build_long_table(groups, EVERY_DIGIT), "csv")
    assert r"a_b\|c" in format_table(build_long_table(groups, PLAIN), "markdown")
    latex = format_table(build_long_table(groups, PLAIN), "latex")
    assert r"a\_b" in latex and r"& 6.000 $\pm$ 1.414" in latex and r"\textbf{1.000}" in latex
    assert [record.getMessage()[:26] for record in caplog.records] == ["a difference is of 1 pairs"]
    group_runs([a_run(0, {}, {"rmse": 5}), a_run(0, {}, {"rmse": 4})], [], [], False)
    assert "the same settings but other scores" in caplog.text


@pytest.fixture
def study():
    """The default model has other settings on each dataset. The runs come in no order."""
    random, scores, runs = np.random.default_rng(0), {}, []
    for dataset in ("a&b", "c_1"):
        for model in ("null", "[x]#%"):
            mean = 1.0 + ((model == "null") == (dataset == "c_1"))
            scores[dataset, model] = values = random.normal([mean, -mean], 0.1, (4, 2))
            used = {"model": model.replace("null", "mlp"), "members": f"{dataset}{model}"}
            for seed in random.permutation(4):
                own = dict(zip(("rmse", "r2"), values[seed], strict=True))
                runs.append(a_run(seed, own, own, dataset, used, model=model))
    return scores, group_runs(runs, [], ["rmse", "r2"], False)


def test_methods_are_rows_and_differences_are_scipys(study):
    scores, groups = study
    text = format_table(build_wide_table(groups, EVERY_DIGIT, "dataset"), "csv")
    own, default = csv.DictReader(text.splitlines())
    assert (default["model"], own["model"], own["c_1 rmse_difference"]) == ("mlp", "[x]#%", "")
    for place, metric in enumerate(("rmse", "r2")):
        worse, best = (scores["c_1", model][:, place] for model in ("null", "[x]#%"))
        parts = "mean", "std", "difference", "difference_low", "difference_high"
        expected = worse.mean(), worse.std(ddof=1), (worse - best).mean()
        expected += tuple(stats.ttest_rel(worse, best).confidence_interval())
        assert [float(default[f"c_1 {metric}_{x}"]) for x in parts] == pytest.approx(expected)


def test_the_best_of_each_column_is_bold_with_the_digits_asked_for(study, tmp_path):
    table = build_wide_table(study[1], Display(1, False, False), "dataset")
    assert [[cell.is_bold for cell in row] for row in table.rows] == [
        [0, 0, 0, 1, 1],
        [0, 1, 1, 0, 0],
    ]
    assert "**1.0 ± 0.1**" in format_table(table, "markdown")
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex, to compile the table")
    latex = format_table(build_wide_table(study[1], Display(2, True, False), "dataset"), "latex")
    page = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + latex
    (tmp_path / "paper.tex").write_text(page + r"\end{document}")
    run(tmp_path, "pdflatex", "-halt-on-error", "paper.tex")


@pytest.mark.parametrize(
    ("name", "minimize", "sign", "is_guess"),
    [
        ("neg_log_loss", False, 1, False),
        ("time_accuracy", False, 1, False),
        ("trainLoss", False, -1, False),
        ("test.wer", False, -1, False),
        ("acc", True, 1, False),
        ("cost", True, -1, False),
        ("cost", False, 1, True),
        ("error_reduction", False, -1, True),
    ],
)
def test_a_name_says_which_way_is_better(name, minimize, sign, is_guess, caplog):
    (group,) = group_runs([a_run(0, {}, {name: 1, "rmse": 1})], [], [name], minimize)
    assert (group.sign, "ranks first" in caplog.text) == (sign, is_guess)


def test_splits_pair_across_files_and_runs():
    def revision(number, files):
        metrics = {name: {"data": content} for name, content in files.items()}
        return {"rev": number, "data": {"metrics": metrics, "params": {}, "deps": {}, "outs": {}}}

    files = {"eval/val.json": {"acc": 1}, "eval/test.json": {"acc": 2}}
    whole, partial = _parse_other_runs(
        [
            revision("a", files | {"m.json": {"val_f1": 3, "test_f1": 4, "val_loss": 5}}),
            revision("b", files | {"m.json": {"val_f1": 6}}),
        ]
    )
    assert whole.scores["test"] == {"acc": 2, "f1": 4, "val_loss": 5}
    assert (partial.scores["val"], whole.unsplit) == ({"acc": 1, "f1": 6}, {"val_loss"})


FOREIGN = {
    "params.yaml": "scale: 1\nfit: {seed: 0, rate: 0.1}\n",
    "prepare.py": "open('data.txt', 'w').write('4')",
    "fit.py": """
        import json, yaml
        seed, rate = yaml.safe_load(open("params.yaml"))["fit"].values()
        loss = [4 * (1 - rate) ** step + seed for step in range(3 + seed)]
        scores = {"val": {"loss": loss[1]}, "test": {"loss": loss[2]}, "f1": rate}
        json.dump(scores, open("m.json", "w"))
        lines = ["step,loss", *(f"{n},{x}" for n, x in enumerate(loss))]
        print(*lines, sep="\\n", file=open("log.csv", "w"))
    """,
    "dvc.yaml": """
        stages:
          prepare: {cmd: python prepare.py, deps: [prepare.py], params: [scale], outs: [data.txt]}
          fit:
            cmd: python fit.py
            deps: [fit.py, data.txt]
            params: [fit]
            outs: [log.csv]
            metrics: [m.json: {cache: false}]
        plots: [log.csv]
    """,
}


@pytest.mark.extended
def test_a_project_that_knows_nothing_of_samebits(tmp_path, monkeypatch):
    from samebits.reports.compare.learning_curves import read_curves
    from samebits.reports.compare.runs import read_runs

    project = Project(tmp_path)
    for name, text in FOREIGN.items():
        (project / name).write_text(textwrap.dedent(text))
    project.git("init", "-q")
    project.dvc("init")
    project.commit()
    for rate, seed in ((0.5, 0), (0.5, 1), (0.25, 0), (0.25, 1)):
        project.dvc("exp", "run", "--temp", "-S", f"fit.rate={rate}", "-S", f"fit.seed={seed}")
    table = project.samebits("compare", "--format", "csv", "--curves", "curves.pdf")
    found = [
        (x["fit.rate"], x["metric"], x["runs"], x["test_mean"], x["value_mean"])
        for x in csv.DictReader(table.splitlines())
    ]
    assert found == [
        *(("0.5", "loss", "2", "1.5", ""), ("0.25", "loss", "2", "2.75", "")),
        *(("0.5", "f1", "2", "", "0.5"), ("0.25", "f1", "2", "", "0.25")),
    ]
    assert (project / "curves.pdf").read_bytes().startswith(b"%PDF")
    runs = read_runs(tmp_path, False)
    for own in runs:
        rate, seed = float(own.settings["fit.rate"]), int(own.settings["fit.seed"])
        curve = read_curves(tmp_path, [own])[own.revision]["loss"]
        assert curve.values == {step: 4 * (1 - rate) ** step + seed for step in range(3 + seed)}


@pytest.mark.parametrize("key", ["filter.classes", "filter.factors", "data"])
def test_runs_of_another_problem_are_ranked_apart(key):
    found = [("all", "0.1", 5), ("all", "0.2", 3), ("easy", "0.1", 1)]
    runs = [
        a_run(seed, {"rmse": error}, {"rmse": error + seed}, lr=lr, **{key: part})
        for part, lr, error in found
        for seed in (0, 1)
    ]
    groups = group_runs(runs, [], [], False)
    text = format_table(build_long_table(groups, EVERY_DIGIT), "csv")
    differences = {(x[key], x["lr"]): x["difference"] for x in csv.DictReader(text.splitlines())}
    assert differences == {("all", "0.2"): "", ("all", "0.1"): "2.0", ("easy", "0.1"): ""}
    titles = {title for title, _ in build_wide_table(groups, PLAIN, "dataset").headings}
    assert titles == {"", f"d, {key}=all", f"d, {key}=easy"}
