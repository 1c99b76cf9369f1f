import signal
import subprocess
import sys

import rushlight as rl
from tests.train import doomed, problem


def test_a_run_killed_at_random_moments_resumes_to_the_same_bits(tmp_path, rng, pytestconfig):
    doomed.fit(problem.learner(tmp_path / "whole"))

    folder, saved, drafts = tmp_path / "broken", [], []
    for place, step in [("step", 1), ("save", 4), ("step", 9), ("file", 12), ("save", 16)]:
        arguments = [folder, place, str(step), str(rng.random())]
        life = subprocess.run(
            [sys.executable, "-m", "tests.train.doomed", *arguments],
            cwd=pytestconfig.rootpath,
            capture_output=True,
            text=True,
        )
        assert life.returncode == -signal.SIGKILL, life.stderr
        saved.append(rl.load(folder / "last.safetensors")["position"]["step"])
        drafts += folder.glob("*.partial")
    assert saved == sorted(set(saved)), "each life should get further than the one before"
    assert drafts, "no death came while a file was being written"

    doomed.fit(problem.learner(folder, seed=1))
    assert problem.outcome(folder) == problem.outcome(tmp_path / "whole")
    assert not list(folder.glob("*.partial"))
