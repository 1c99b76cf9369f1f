"""The parity tests run these on the compiled back end, since they have time for many kernels."""

from tests.onnx.node_cases import count_passes


def test_cases_pass_or_are_refused(tmp_path):
    assert count_passes(tmp_path / "case.onnx", "reference") >= 600
