import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from tests.train import problem

# A job that hangs is ended by the launcher, with this status.
TIMED_OUT = 110
MPIEXEC = "mpiexec --allow-run-as-root --oversubscribe --bind-to none --timeout 240 -n 2"


@pytest.fixture
def launch(pytestconfig, monkeypatch):
    # Shared memory only, so that the ranks open no network connections of their own.
    monkeypatch.setenv("OMPI_MCA_pml", "ob1")
    monkeypatch.setenv("OMPI_MCA_btl", "self,vader")

    def run(name, folder, *arguments, ranks=2, succeeds=True, through=()):
        folder.mkdir(exist_ok=True)
        program = [sys.executable, "-m", "tests.parity.mpi.programs", name, folder, *arguments]
        command = [*MPIEXEC.split(), *through, *program] if ranks == 2 else program
        job = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
        assert job.returncode != TIMED_OUT and (job.returncode == 0) == succeeds, job.stderr
        return job

    return run


@pytest.mark.parametrize(
    "program",
    [
        "plain_loop",
        "sparse_table",
        *(f"learner {x}" for x in ("loader", "list", "sampler", "compile")),
        *(f"padded {x}" for x in ("layer", "function", "sampler", "compile")),
    ],
)
def test_two_ranks_match_one_process(program, launch, tmp_path):
    name, *arguments = program.split()
    launch(name, tmp_path / "one", *arguments, ranks=1)
    job = launch(name, tmp_path / "two", *arguments)
    alone, first, second = (rl.load(tmp_path / x) for x in ("one/rank0", "two/rank0", "two/rank1"))

    assert problem.comparable(first) == problem.comparable(second)
    for key, expected in alone["model"].items():
        assert_allclose(first["model"][key].numpy(), expected.numpy(), atol=1e-5, err_msg=key)
    if "history" in alone:
        for ours, expected in zip(first["history"], alone["history"], strict=True):
            assert problem.comparable(ours) == pytest.approx(problem.comparable(expected), rel=1e-4)
        assert job.stdout.count("epoch 3/3") == 1 and "\x1b" not in job.stdout
        assert len((tmp_path / "two/run/log.jsonl").read_text().splitlines()) == 3


def test_a_signal_to_one_rank_saves_a_job_that_resumes_to_the_same_bits(launch, tmp_path):
    launch("interrupted", tmp_path / "whole", "0")
    launch("interrupted", tmp_path / "broken", "8", succeeds=False)
    assert rl.load(tmp_path / "broken/last.safetensors")["position"]["step"] == 8
    alone = launch("interrupted", tmp_path / "broken", "0", ranks=1, succeeds=False)
    assert "saved by 2 processes, not 1" in alone.stderr
    launch("interrupted", tmp_path / "broken", "0")
    assert problem.outcome(tmp_path / "broken") == problem.outcome(tmp_path / "whole")


def test_ranks_find_each_other_through_pmix_alone(launch, tmp_path):
    # This leaves them what `prterun` does.
    launch("placed", tmp_path, "2", through=["env", "-u", "OMPI_COMM_WORLD_SIZE"])


def test_a_launcher_of_another_mpi_is_named(launch, tmp_path, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    assert (
        "MPI says that this one is alone"
        in launch("placed", tmp_path, "1", ranks=1, succeeds=False).stderr
    )


def test_ranks_that_split_the_data_differently_are_stopped(launch, tmp_path):
    assert "before random_split" in launch("unseeded_split", tmp_path, succeeds=False).stderr


@pytest.mark.parametrize("program", ["collectives", "threads"])
def test_each_rank_checks(program, launch, tmp_path, monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_NUM_THREADS", raising=False)
    launch(program, tmp_path)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raises", "rank 1 gives up"),
        ("exits", "rank 1 is leaving the program"),
        ("dies", "signal 9"),
        ("differs", "2 tensors of 9 elements"),
    ],
)
def test_a_failed_rank_ends_the_job(how, message, launch, tmp_path):
    job = launch("failing", tmp_path, how, succeeds=False)
    assert message in job.stderr + job.stdout
