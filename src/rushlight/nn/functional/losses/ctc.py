"""Graves's connectionist temporal classification.

A path through the frames is at a label, or in one of the gaps around the labels, where it emits
blanks. The recursion carries the log-probability of each: entry `j` is for gap `j`, or for the
label after it. Its gradient is the recursion's own derivative.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import check_indices
from rushlight.array.networks import primitives as neural
from rushlight.array.networks.scan import Tensors, scan
from rushlight.compat.spellings import spelled
from rushlight.ir.errors import IndexingError, ShapeError
from rushlight.nn.functional.arguments import formula, require_floats, require_integers
from rushlight.nn.functional.losses.terms import reduced
from rushlight.tensors.tensor import Tensor

Lengths = Tensor | Sequence[int] | int


@spelled
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """`-log` of the total probability of the paths that spell each target.

    `log_probs` is `(frames, [batch,] classes)`, from `log_softmax`. `targets` is padded to
    `(batch, longest)`, or is all targets end to end. The mean divides each loss by its target's
    length first. A target that no path spells costs infinity, or with `zero_infinity` nothing.

    >>> round(ctc_loss(rl.log(rl.full((2, 2), 0.5)), rl.tensor([1]), 2, 1).item(), 4)  # 3 of 4
    0.2877
    """
    require_floats("ctc_loss", log_probs)
    require_integers("ctc_loss", "targets", targets)
    scores = log_probs[:, None] if log_probs.ndim == 2 else log_probs
    if scores.ndim != 3 or targets.shape[:-1] not in ((), scores.shape[1:2]) or not targets.ndim:
        raise ShapeError(
            "ctc_loss needs log_probs (frames, batch, classes), and targets (batch, longest) or "
            "end to end",
            got={"log_probs": log_probs.shape, "targets": targets.shape},
            hint="If the batch comes first, pass rl.swapaxes(log_probs, 0, 1).",
        )
    frames, _, classes = scores.shape
    if not 0 <= blank < classes:
        raise IndexingError(f"blank {blank} is out of range for {classes} classes")
    ends = _lengths("input_lengths", input_lengths, scores, frames, "frames")
    counts = _lengths("target_lengths", target_lengths, scores, targets.shape[-1], "labels")
    if targets.ndim == 1:
        targets = targets[None] if log_probs.ndim == 2 else _padded(targets, counts)
    used = rl.arange(targets.shape[1], device=targets.device) < counts[:, None]
    labels = check_indices(rl.where(used, targets, 0), 0, classes, (classes, "classes"))
    loss = _ctc_loss(scores, labels, ends, counts, blank, reduction, zero_infinity)
    return loss[0] if loss.ndim and log_probs.ndim == 2 else loss


def _lengths(name: str, given: Lengths, scores: Tensor, most: int, unit: str) -> Tensor:
    lengths = rl.asarray(given, device=scores.device)
    require_integers("ctc_loss", name, lengths)
    if lengths.size != scores.shape[1]:
        raise ShapeError(
            f"ctc_loss needs one of {name} for each sequence",
            got={"log_probs": scores.shape, name: lengths.shape},
            hint="The frames are on axis 0 of log_probs, and the batch is on axis 1.",
        )
    return check_indices(lengths.reshape(-1), 0, most + 1, (f"the {name} of", most, unit))


def _padded(joined: Tensor, counts: Tensor) -> Tensor:
    """Targets that lie end to end, as rows. The rest of each row is whatever follows."""
    sizes = counts.tolist()
    if sum(sizes) != joined.size:
        raise ShapeError(
            "ctc_loss needs target_lengths that add up to the length of the joined targets",
            got={"targets": joined.shape, "sum of target_lengths": sum(sizes)},
        )
    starts = rl.cumulative_sum(counts) - counts
    places = starts[:, None] + rl.arange(max(sizes, default=0), device=joined.device)
    return neural.take_clipped(joined[None], places, 1)


def _either(a: Tensor, b: Tensor) -> Tensor:
    """`log(exp(a) + exp(b))`, with a finite gradient where both are impossible."""
    is_larger = a > b
    high, low = rl.where(is_larger, a, b), rl.where(is_larger, b, a)
    return high + rl.log1p(rl.exp(rl.where(low == -inf, -inf, low - high)))


def _before(x: Tensor, fill: float) -> Tensor:
    """For each gap, the entry of the label before it."""
    return rl.pad(x[:, :-1], ((0, 0), (1, 0)), constant_values=fill)


def _step(state: Tensors, frame: Tensors, constants: Tensors) -> tuple[Tensors, Tensors]:
    (gaps, labels), (of_blank, of_labels, running), (repeated,) = state, frame, constants
    between = _either(gaps, _before(labels, -inf))
    # A path may skip the gap between two labels, unless they are the same.
    at_labels = _either(labels, rl.where(repeated, gaps, between))
    new = (between + of_blank, at_labels + of_labels)
    return tuple(rl.where(running, a, b) for a, b in zip(new, state, strict=True)), ()


@formula
def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    ends: Tensor,
    counts: Tensor,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> Tensor:
    device, dtype = log_probs.device, log_probs.dtype
    # A spare label after the last gap gives both halves of the state one shape.
    targets = rl.pad(targets, ((0, 0), (0, 1)))
    running = rl.arange(log_probs.shape[0], device=device)[:, None, None] < ends[:, None]
    frames = log_probs[..., blank, None], neural.take_clipped(log_probs, targets[None], 2), running
    nowhere = rl.full(targets.shape, -inf, dtype=dtype, device=device)
    start = rl.where(rl.arange(targets.shape[1], device=device) == 0, 0, nowhere), nowhere
    (gaps, labels), _ = scan(_step, start, frames, (targets == _before(targets, -1),))
    losses = -neural.take_clipped(_either(gaps, _before(labels, -inf)), counts[:, None], 1)[:, 0]

    # This is zero. It adds `exp(log_probs)` to the gradient as PyTorch does, which `log_softmax`
    # takes away again.
    mass = rl.where(running, rl.exp(log_probs), 0).sum(axis=(0, 2))
    losses = rl.where(losses == inf, 0 if zero_infinity else inf, losses + (mass - mass.detach()))
    if reduction == "mean":
        losses = losses / rl.maximum(counts, 1).astype(dtype)
    return reduced("ctc_loss", losses, reduction)
