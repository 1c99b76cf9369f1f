"""How `export` refuses."""

from __future__ import annotations

from rushlight.ir.errors import TraceError


def refusal(reason: str, hint: str | None = None) -> TraceError:
    return TraceError(f"cannot export to ONNX: {reason}", hint=hint)
