"""The onnx package's own cases for single operators."""

import re
import warnings

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import rushlight as rl
from rushlight.io import FileFormatError

# These expect NumPy's random numbers, though ONNX prescribes no generator.
DRAWING = "test_training_dropout(_default)?(_mask)?|test_bernoulli.*_expanded"
# These spell out `log(1 + 3e-8)`, which is 0 in their dtype, and expect what `log1p` would give.
UNATTAINABLE = "test_logsoftmax_small_log_probability_.*_expanded(_ver18)?"


def node_cases(expanded):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some make infinities on purpose.
        cases = load_model_tests(kind="node")
    cases = [x for x in cases if expanded or "_expanded" not in x.name]
    return [x for x in cases if not re.fullmatch(f"{DRAWING}|{UNATTAINABLE}", x.name)]


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def assert_matches(found, expected, case):
    if isinstance(expected, list):
        for item, wanted in zip(found, expected, strict=True):
            assert_matches(item, wanted, case)
        return
    assert (found.shape, found.dtype.numpy) == (expected.shape, expected.dtype)
    if found.dtype.is_float:
        # The cases' own tolerance is less than one step of a 16-bit float.
        rtol = max(case.rtol, 2 * rl.finfo(found.dtype).eps)
        np.testing.assert_allclose(
            found.numpy().astype(float), expected.astype(float), rtol, case.atol
        )
    else:
        np.testing.assert_array_equal(found.numpy(), expected)


def passes(case, path):
    """Whether the case loads. One that does must give the expected values."""
    path.write_bytes(case.model.SerializeToString())
    try:
        model = rl.onnx.load(path)
    except FileFormatError as refusal:
        assert re.search("not supported|unsupported|oldest supported", str(refusal))
        return False
    for inputs, expected in case.data_sets:
        found = model(*plain(list(inputs)))
        assert_matches(list(found) if len(expected) > 1 else [found], plain(list(expected)), case)
    return True


def count_passes(path, device, expanded=False):
    """How many cases pass. Each of the others must be refused when it is loaded."""
    count, wrong = 0, []
    before = rl.get_default_device()
    rl.set_default_device(device)
    try:
        for case in node_cases(expanded):
            try:
                count += passes(case, path)
            except Exception as error:
                wrong.append(f"{case.name}: {error!r:.300}")
    finally:
        rl.set_default_device(before)
    assert not wrong, "\n".join(wrong)
    return count
