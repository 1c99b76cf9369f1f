"""A run that dies by SIGKILL: `python -m tests.train.doomed FOLDER PLACE STEP SHARE`.

After STEP it times one step, one save or one writing of a file, as PLACE says, and dies that SHARE
of the way through the next. Time is counted in calls and returns of functions, so deaths repeat.
"""

import math
import os
import signal
import sys

from safetensors.numpy import save_file

from rushlight.train.fitting import Fit
from rushlight.train.state import checkpoints
from tests.train import problem

PLACES = {
    "step": Fit._update.__code__,
    "save": checkpoints.write.__code__,
    "file": save_file.__code__,
}


def fit(learner):
    learner.accumulate, learner.checkpoint_every = 2, 2
    learner.fit(*problem.loaders(workers=1), epochs=7, resume=True)


def main(folder, place, step, share):
    learner = problem.learner(folder)
    ticks, length, deadline = 0, math.inf, math.inf

    def tick(frame, event, _):
        nonlocal ticks, length, deadline
        ticks += 1
        if frame.f_code is PLACES[place] and learner.position.step >= int(step):
            if event == "call":
                ticks, deadline = 0, length * float(share)
            elif event == "return":
                length = ticks
        if ticks >= deadline:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(tick)
    fit(learner)


if __name__ == "__main__":
    main(*sys.argv[1:])
