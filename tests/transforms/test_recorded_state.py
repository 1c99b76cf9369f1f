"""`scan` and `fused` follow the Python state that their functions read."""

import os

import numpy as np
import pytest

import rushlight as rl


def scanned(function):
    def step(carries, slices, constants):
        return [function(slices[0])], []

    return lambda x: rl.scan(step, [rl.zeros(())], [x[None]])[0][0]


WRAPPERS = {
    "fused": rl.fused,
    "scan": scanned,
    "fused in fused": lambda f: rl.fused(rl.fused(f)),
    "scan in fused": lambda f: rl.fused(scanned(f)),
    "fused in compile": lambda f: rl.compile(rl.fused(f)),
    "scan in compile": lambda f: rl.compile(scanned(f)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_each_change_of_state_is_seen(wrapper, monkeypatch):
    class Settings:
        gain = 1.0

    settings, table, array = Settings(), {"gain": 1.0}, np.ones(1)

    def scale(x):
        return x * settings.gain * table["gain"] * float(array[0]) * int(os.getenv("GAIN", "1"))

    monkeypatch.delenv("GAIN", raising=False)
    wrapped, x = WRAPPERS[wrapper](scale), rl.tensor(1.0)
    for change, expected in [
        (lambda: None, 1),
        (lambda: setattr(Settings, "gain", 2.0), 2),
        (lambda: setattr(settings, "gain", 3.0), 3),
        (lambda: table.update(gain=5.0), 15),
        (lambda: array.fill(7), 105),
        (lambda: monkeypatch.setenv("GAIN", "2"), 210),
    ]:
        change()
        assert [wrapped(x).item(), wrapped(x).item()] == [expected] * 2
