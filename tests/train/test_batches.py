"""What a Learner takes for batches."""

import pandas as pd
import pytest

from rushlight.train.batches import require_batches

FRAME = pd.DataFrame({"x": [1.0, 2.0], "y": [0, 1]})


@pytest.mark.parametrize("data", [FRAME, FRAME["x"], (FRAME[["x"]], FRAME["y"])])
def test_frames_are_not_taken_for_batches(data):
    with pytest.raises(TypeError, match="needs batches.*DataLoader"):
        require_batches(data)
