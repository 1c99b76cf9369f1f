import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from tests.train import problem
from tests.train.released import run


def test_a_released_run_resumes_inside_its_epoch(tmp_path):
    folder = shutil.copytree(Path(run.__file__).with_name("version_1"), tmp_path / "resumed")
    position = rl.load(folder / "last.safetensors")["position"]
    assert (position["epoch"], position["step"], position["batch"]) == (1, run.STOPPED_AT, 2)

    # With another seed, only the checkpoint can lead to the same end.
    resumed, whole = run.fit(folder, seed=1), run.fit(tmp_path / "whole")
    for key, expected in whole.model.state_dict().items():
        assert_allclose(resumed.model.state_dict()[key].numpy(), expected.numpy(), atol=1e-4)
    logs = [(x.folder / "log.jsonl").read_text().splitlines() for x in (resumed, whole)]
    records = [problem.comparable([json.loads(line) for line in log]) for log in logs]
    assert len(records[0]) == 9 + 3
    for ours, expected in zip(*records, strict=True):
        assert ours.pop("kind") == expected.pop("kind")
        assert ours == pytest.approx(expected, rel=1e-4)
