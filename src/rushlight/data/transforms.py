"""Image transforms, for float32 images of shape `(channels, height, width)`.

Each works on a whole batch at once when a data set gathers one, and still draws separately for
each image. Any function of one image can stand beside them. Called on an image and its mask or
boxes, they move both.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.data.datasets import positive
from rushlight.data.motion import Motion, moved
from rushlight.data.seeding import host_rng
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.tensors.tensor import Tensor

__all__ = [
    "CenterCrop",
    "Compose",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomVerticalFlip",
    "Resize",
    "Transform",
]

Images = NDArray[np.float32]
Size = int | Sequence[int]


class Transform(ABC):
    """Maps an image, or a batch of them, to another. Define `apply`."""

    @abstractmethod
    def apply(self, images: Images) -> Images:
        """Transform an array of shape `(batch, channels, height, width)`, without changing it."""

    def __call__(self, image: Any, target: Any = None) -> Any:
        """The new image. With a `target`, which is a mask or a dict with "boxes", the new pair."""
        array, device = np.asarray(image), image.device if isinstance(image, Tensor) else None
        if array.ndim not in (3, 4):
            raise ShapeError(
                f"{type(self).__name__} needs (channels, height, width), or a batch of those",
                got={"shape": array.shape},
            )
        if array.dtype.kind != "f":
            raise DTypeError(
                f"{type(self).__name__} needs a floating image",
                got={"dtype": array.dtype},
                hint="Divide bytes by 255.",
            )
        if target is None:
            result = self.apply(array) if array.ndim == 4 else self.apply(array[None])[0]
            return rl.asarray(result, device=device)
        if array.ndim == 4:
            raise ShapeError(f"{type(self).__name__} takes a target with one image only")
        result, target = self._apply_to_pair(array, target)
        return rl.asarray(result, device=device), target

    def _apply_to_pair(self, image: Images, target: Any) -> tuple[Images, Any]:
        result = self.apply(image[None])[0]
        if result.shape[1:] != image.shape[1:]:
            raise ShapeError(
                f"{type(self).__name__} changes the size of an image, but cannot move its target",
                hint="Write it as a function of both.",
            )
        return result, target


class _Geometric(Transform):
    """Moves pixels, and says where to."""

    @abstractmethod
    def _move(self, images: Images) -> tuple[Images, Motion]:
        """The new images, and how the first has moved."""

    def apply(self, images: Images) -> Images:
        return self._move(images)[0]

    def _apply_to_pair(self, image: Images, target: Any) -> tuple[Images, Any]:
        if type(self).apply is not _Geometric.apply:
            raise TypeError(f"{type(self).__name__} has its own apply, so cannot move a target")
        (result,), motion = self._move(image[None])
        return result, moved(target, motion, image.shape[1:], result.shape[1:])


class Compose:
    """Each of `transforms` in turn."""

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        self.transforms = list(transforms)

    def __call__(self, image: Any, target: Any = None) -> Any:
        if target is not None:
            for transform in self.transforms:
                image, target = transform(image, target)
            return image, target
        for transform in self.transforms:
            image = transform(image)
        return image


def moves_pixels(transform: object) -> bool:
    """Whether it is known to resize, crop or flip."""
    if isinstance(transform, Compose):
        return any(map(moves_pixels, transform.transforms))
    return isinstance(transform, _Geometric)


def batch_form(transform: Callable[[Any], Any] | None) -> Callable[[Images], Images] | None:
    """`transform` as a function of a whole batch, or `None` if it needs one image at a time."""
    if transform is None:
        return lambda images: images
    if isinstance(transform, Transform):
        # Even a class that defines both may do more in `__call__` than in `apply`.
        return transform.apply if type(transform).__call__ is Transform.__call__ else None
    if type(transform) is not Compose:
        return None
    steps = [step for step in map(batch_form, transform.transforms) if step is not None]
    return Compose(steps) if len(steps) == len(transform.transforms) else None


def _pair(size: Size) -> tuple[int, int]:
    height, width = size if isinstance(size, Sequence) else (size, size)
    return positive("size", height), positive("size", width)


class Normalize(Transform):
    """`(image - mean) / std`, with one value of each for all channels or for every channel."""

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float]) -> None:
        self.mean, self.std = (np.array(x, np.float32).reshape(-1, 1, 1) for x in (mean, std))
        if not np.all(self.std > 0):
            raise ValueError(f"Normalize needs a std above zero; got {std}")

    def apply(self, images: Images) -> Images:
        if not {len(self.mean), len(self.std)} <= {1, images.shape[1]}:
            raise ShapeError(
                "Normalize needs one mean and one std for each channel",
                got={"channels": images.shape[1], "means": len(self.mean), "stds": len(self.std)},
            )
        return (images - self.mean) / self.std


class Resize(_Geometric):
    """Antialiased bilinear scaling to `(height, width)`. One number is the shorter side."""

    def __init__(self, size: Size) -> None:
        self.size = _pair(size) if isinstance(size, Sequence) else positive("size", size)

    def _move(self, images: Images) -> tuple[Images, Motion]:
        size, (height, width) = self.size, images.shape[2:]
        if isinstance(size, int):
            shorter = min(height, width)
            size = size * height // shorter, size * width // shorter
        motion = Motion(scale=(size[0] / height, size[1] / width))
        return _resample(_resample(images, 2, size[0]), 3, size[1]), motion


def _resample(images: Images, axis: int, length: int) -> Images:
    """Filter `axis` with a triangle as wide as a pixel of the coarser grid."""
    old = images.shape[axis]
    if old == length:
        return images
    radius = max(old / length, 1)
    centres = (np.arange(length) + 0.5) * old / length - 0.5
    taps = np.ceil(centres - radius).astype(int) + np.arange(int(2 * radius) + 1)[:, None]
    weights = np.maximum(1 - abs(taps - centres) / radius, 0) * ((taps >= 0) & (taps < old))
    weights = (weights / weights.sum(axis=0)).astype(images.dtype)
    weights = weights.reshape(weights.shape + (1,) * (3 - axis))
    result = images.take(taps[0], axis, mode="clip") * weights[0]
    for tap, weight in zip(taps[1:], weights[1:], strict=True):
        result += images.take(tap, axis, mode="clip") * weight
    return result  # type: ignore[no-any-return]


def _room(crop: Transform, images: Images, size: tuple[int, int]) -> tuple[int, int]:
    """How much higher and wider the images are than `size`."""
    spare = images.shape[2] - size[0], images.shape[3] - size[1]
    if min(spare) < 0:
        raise ShapeError(
            f"{type(crop).__name__} needs an image at least as large as the crop",
            got={"image": images.shape[2:], "crop": size},
            hint="Put a Resize before it.",
        )
    return spare


class CenterCrop(_Geometric):
    """The middle `size` pixels."""

    def __init__(self, size: Size) -> None:
        self.size = _pair(size)

    def _move(self, images: Images) -> tuple[Images, Motion]:
        top, left = (round(spare / 2) for spare in _room(self, images, self.size))
        crops = images[..., top : top + self.size[0], left : left + self.size[1]]
        return crops, Motion(shift=(-top, -left))


class RandomCrop(_Geometric):
    """`size` pixels from a random place, after `padding` pixels of `fill` are put on every side."""

    def __init__(self, size: Size, padding: int = 0, *, fill: float = 0) -> None:
        self.size, self.fill = _pair(size), fill
        self.padding = padding and positive("padding", padding)

    def _move(self, images: Images) -> tuple[Images, Motion]:
        if self.padding:
            margins = [(0, 0)] * 2 + [(self.padding, self.padding)] * 2
            images = np.pad(images, margins, constant_values=self.fill)
        rng, count = host_rng(), len(images)
        top, left = (
            rng.integers(spare + 1, size=count) for spare in _room(self, images, self.size)
        )
        crops = sliding_window_view(images, self.size, axis=(2, 3))
        motion = Motion(shift=(self.padding - top[:1].sum(), self.padding - left[:1].sum()))
        return crops[np.arange(count), :, top, left], motion


class _RandomFlip(_Geometric):
    axis: int

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__} needs a probability from 0 to 1; got {p}")
        self.p = p

    def _move(self, images: Images) -> tuple[Images, Motion]:
        chosen = host_rng().random((len(images), 1, 1, 1)) < self.p
        flips = (np.arange(2, 4) == self.axis) & chosen[:1].any()
        motion = Motion(1 - 2 * flips, flips * images.shape[2:])
        return np.where(chosen, np.flip(images, self.axis), images), motion


class RandomHorizontalFlip(_RandomFlip):
    """Swaps left and right with probability `p`."""

    axis = 3


class RandomVerticalFlip(_RandomFlip):
    """Swaps top and bottom with probability `p`."""

    axis = 2


if not TYPE_CHECKING:  # A type checker would take it to allow any name.

    def __getattr__(name):
        hint = ". Leave it out: images are tensors from 0 to 1 already." * (name == "ToTensor")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")
