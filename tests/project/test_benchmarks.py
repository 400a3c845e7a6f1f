"""The benchmarks run, judge and report rightly. Nothing here depends on a time."""

from pathlib import Path

import numpy as np
import pytest
import torch

import sampler
from benchmarks import checks, cpu, report
from benchmarks.__main__ import cpu_peers
from benchmarks.calls import arguments, bind
from benchmarks.cells import DENSE, MAIN, SOFTMAXES, VERIFIERS, Cell, cross
from benchmarks.gpu import run as gpu
from benchmarks.gpu.clock import busy_time
from benchmarks.results import Figure, Result, Run
from benchmarks.targets import judge_cpu

FUNCTIONS = ("sample", *DENSE, *SOFTMAXES, "edits", "step", "logprobs", *VERIFIERS)


@pytest.fixture
def benchmark():
    threads = sampler.get_num_threads(), torch.get_num_threads()
    yield cpu.Benchmark(cpu_peers(), seconds=1e-4)
    sampler.set_num_threads(threads[0])
    torch.set_num_threads(threads[1])


def cell_for(function, **axes):
    setting = "plain" if function in SOFTMAXES else "k50-p0.9"
    return Cell(function, vocabulary=5000, batch=8, **{"setting": setting} | axes)


def test_every_function_and_peer_passes_its_check_and_is_timed(benchmark):
    cells = [cell_for(function, dtype="bfloat16") for function in FUNCTIONS]
    cells += cross(input="flat", vocabulary=20_000, batch=6, setting=(*MAIN, "mixed"))
    results = benchmark.run(cells)
    assert {result.cell for result in results} == set(cells)
    assert {name for result in results for name in result.peers} == set(benchmark.peers)
    assert [r.cell.function for r in results if not r.limits] == ["logprobs"]


def test_a_peer_with_a_wrong_result_is_left_out_and_named(benchmark):
    benchmark.peers = {"worst": lambda _, given: lambda: given["logits"].argmin(-1)}
    assert benchmark.measure(cell_for("sample")).peers == {}
    assert "worst gave a wrong result" in benchmark.notes[0]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_result_for_other_logits_is_never_timed(function):
    cell = cell_for(function)
    given = arguments(cell)
    checks.check("sampler", cell, bind(function, given)())
    given["logits"] = np.roll(given["logits"], 2500, -1) * 1.1
    with pytest.raises(checks.WrongResultError):
        checks.check("sampler", cell, bind(function, given)())


@pytest.mark.parametrize(
    ("time", "verdict"),
    [(12.9, "holds: 1.3x the floor"), (13.1, "MISSES: 1.3x the floor")],
)
def test_a_call_near_its_floor_has_met_any_ratio(time, verdict):
    result = Result(Cell(setting="k1000"), time, floor=10, peers={"NumPy": 11, "llama.cpp": 200})
    judge_cpu(result, ours=None, read=None)
    assert result.limits == {"1.3x the floor": 13, "10x llama.cpp": 20}
    assert result.verdict == verdict


def test_overlapping_kernels_count_once():
    assert busy_time([(0, 4), (1, 2), (3, 6), (10, 11)]) == 7


def test_the_gpu_rehearsal_runs_and_reports_no_time(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(gpu, "sweep_grid", lambda: [Cell(setting="p0.95")])
    cells = [cell_for("sample", dtype="bfloat16"), Cell(input="equal"), Cell(setting="p0.95")]
    assert gpu.main(cells, tmp_path / "gpu.json", minutes=10, rehearse=True, cold_code=False) == 0
    assert capsys.readouterr().out == "rehearsed 3 cells; no time was measured\n"
    assert not (tmp_path / "gpu.json").exists()


def test_the_report_fills_only_the_sections_that_were_run(tmp_path):
    cells = [
        *cross(setting=MAIN, batch=(1, 64), input=("stand-in", "gpt2")),
        *cross(function=SOFTMAXES),
    ]
    results = [Result(cell, 4.25, 4, {"NumPy": 17}, {"5x NumPy": 3.4}) for cell in cells]
    for name in ("cpu", "gpu"):
        Run({"CPU": "Z80"}, results, [Figure("a call", 1.25, "us", 2)]).save(
            tmp_path / f"{name}.json"
        )
    original = (Path(__file__).parents[2] / "docs/benchmarks.md").read_text()
    page = tmp_path / "page.md"
    page.write_text(original)
    report.write(tmp_path, page)
    text = page.read_text()
    assert text.count("CPU Z80.") == text.count("| a call | 1.25 us | at most 2 | holds |") == 2
    assert "| top_k=1000 | **4.25** | 4.00 | 17.0 | 4.0x | MISSES: 5x NumPy |" in text
    assert text.partition("## Adapters")[2] == original.partition("## Adapters")[2]
    assert "<svg" in (tmp_path / report.CHART).read_text()
