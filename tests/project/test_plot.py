"""`sampler.plot`, and the tutorial notebook that uses it."""

from pathlib import Path

import matplotlib.pyplot as plt
import nbclient
import nbformat
import numpy as np
import pytest
import torch

import sampler

PROBS = np.array([0.02, 0.4, 0.2, 0.15, 0.1, 0.06, 0.04, 0.03])
ROW = np.log(PROBS)


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def bars(axes):
    return [[bar.get_width() for bar in group] for group in axes.containers]


def ticks(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


@pytest.mark.parametrize(
    ("order", "nucleus"), [("joint", 6), ("vllm", 3), ("transformers", 4), ("llama.cpp", 4)]
)
def test_each_filters_line_is_where_it_cuts(order, nucleus):
    filters = {"top_k": 5, "top_p": 0.92, "min_p": 0.3, "order": order}
    axes = sampler.plot(ROW, **filters)
    cuts = {line.get_label(): line.get_ydata()[0] + 0.5 for line in axes.lines}
    assert cuts == {
        "top_k=5 keeps 5": 5,
        f"top_p=0.92 keeps {nucleus}": nucleus,
        "min_p=0.3 keeps 3": 3,
    }
    before, after = bars(axes)
    np.testing.assert_allclose(before, np.roll(PROBS, -1), rtol=1e-4)
    np.testing.assert_allclose(after, np.roll(sampler.masked_probs(ROW, **filters), -1), rtol=1e-4)
    assert axes.get_title() == "3 of 8 tokens kept"


def test_edits_reorder_the_tokens_but_before_stays_the_models():
    axes = sampler.plot(ROW, bias={0: 9.0}, temperature=0, top_n=2)
    assert ticks(axes) == ["0", "1"]
    np.testing.assert_allclose(bars(axes), [[0.02, 0.4], [1, 0]], rtol=1e-4)


@pytest.mark.parametrize(
    "row", [ROW.tolist(), ROW[None], torch.tensor(ROW, requires_grad=True).bfloat16()[None]]
)
@pytest.mark.parametrize(
    "labels", [["a", "$x^$", " b"], {1: "$x^$", 2: " b"}, ["", "$x^$", " b"].__getitem__]
)
def test_rows_and_labels_as_users_hold_them(row, labels):
    figure, given = plt.subplots()
    assert sampler.plot(row, labels, top_n=2, ax=given, top_k=1) is given
    assert ticks(given) == ["'$x^$'", "' b'"]
    figure.canvas.draw()


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        (np.zeros((2, 3)), {}, r"one row, not of shape \(2, 3\)"),
        ([np.nan, 1], {}, "NaN"),
        (ROW, {"top_p": 2}, "top_p"),
        (ROW, {"top_n": 0}, "top_n"),
    ],
)
def test_bad_input_is_named_and_leaves_no_figure(row, options, message):
    with pytest.raises(ValueError, match=message):
        sampler.plot(row, **options)
    assert not plt.get_fignums()


@pytest.mark.slow
def test_the_tutorial_runs_and_draws_its_pictures(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(sampler.__file__).parents[1]))
    notebook = nbformat.read(Path(__file__).parents[2] / "docs/tutorial.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4


def test_the_rows_settings_may_come_in_arrays():
    axes = sampler.plot(ROW[None], top_k=[2], temperature=torch.tensor([0.5]))
    assert axes.get_title() == "2 of 8 tokens kept at temperature 0.5"
    assert [line.get_label() for line in axes.lines] == ["top_k=2 keeps 2"]


def test_the_lines_of_filters_that_drop_the_first_tokens():
    filters = {"top_n_sigma": 3, "typical_p": 0.4, "xtc_probability": 0.01, "xtc_threshold": 0.3}
    axes = sampler.plot(ROW, **filters)
    assert [line.get_ydata()[0] + 0.5 for line in axes.lines] == [7, 1, 4, 2]
    assert [text.get_text() for text in axes.get_legend().get_texts()][:3] == [
        "top_n_sigma=3 keeps 7",
        "typical_p=0.4 keeps 3, after the first 1",
        "xtc_probability=0.01 keeps 2, after the first 2",
    ]
    np.testing.assert_allclose(bars(axes)[1], [0, 0, 0.6, 0.4, 0, 0, 0, 0], rtol=1e-4)
