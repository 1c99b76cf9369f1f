"""State dicts that do not quite fit."""

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn


def model():
    outer = nn.Module()
    outer.body = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2))
    return outer


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("", "module.", "extra prefix 'module.'"),
        ("", "model._orig_mod.", "extra prefix 'model._orig_mod.'"),
        ("body.", "", "lack the prefix 'body.'"),
        ("body.", "body._orig_mod.", "prefix 'body._orig_mod.' in place of 'body.'"),
    ],
)
def test_a_wrong_prefix_is_named_with_a_repair_that_works(old, new, cause):
    source, target = model(), model()
    state = {name.replace(old, new, 1): x for name, x in source.state_dict().items()}
    with pytest.raises(nn.StateError, match=cause) as caught:
        target.load_state_dict(state)
    repair = str(caught.value).rpartition("Pass ")[2].removesuffix(".")
    target.load_state_dict(eval(repair, {"state": state}))
    assert target.body[2].weight.tolist() == source.body[2].weight.tolist()


def test_another_model_is_not_blamed_on_a_prefix():
    other = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 3), nn.Linear(3, 2))
    with pytest.raises(nn.StateError) as caught:
        model().load_state_dict(other.state_dict())
    assert "prefix" not in str(caught.value)


def test_weights_within_a_checkpoint_are_pointed_to():
    with pytest.raises(nn.StateError, match=r"Pass state\['net'\]"):
        model().load_state_dict({"epoch": 1, "args": {"a.b": 1}, "net": model().state_dict()})


def test_batch_norm_needs_no_count_and_takes_one_with_an_axis():
    target, count = model(), "body.1.num_batches_tracked"
    target.body(rl.ones((3, 2)))
    state = {name: x + 1 for name, x in model().state_dict().items() if name != count}
    assert target.load_state_dict(state) == ([], [])
    norm = target.body[1]
    assert (norm.weight.tolist(), norm.num_batches_tracked.item()) == ([2, 2], 1)
    target.load_state_dict({**state, count: np.array([7])})
    assert norm.num_batches_tracked.tolist() == 7
    del state["body.1.running_var"]
    with pytest.raises(nn.StateError, match=r"missing: body\.1\.running_var$"):
        target.load_state_dict(state)
