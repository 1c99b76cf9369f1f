"""Data sets, and ways to make new ones from old."""

from __future__ import annotations

import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.array.chance.random import Generator
from rushlight.data.collate import as_tensors, map_columns, stack_items
from rushlight.data.seeding import host_rng
from rushlight.data.shortcuts import stands_in
from rushlight.data.tables import as_column, is_frame, is_labelled, is_numeric
from rushlight.ir.errors import IndexingError, ShapeError
from rushlight.tensors.tensor import Tensor

Indices = NDArray[np.int64]


class Indexed(Protocol):
    """Anything with a length and indexing is a data set."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> Any: ...


class Dataset:
    """An optional base for data sets. Define `__len__` and `__getitem__`.

    One that can fetch many items at once also defines `gather`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not stands_in(cls, "gather", "__getitem__", "__getitems__"):
            # An inherited shortcut would go round the new way of making items.
            cls.gather = Dataset.gather  # type: ignore[method-assign]

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} has no __len__ method")

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__ method")

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __add__(self, other: Indexed) -> ConcatDataset:
        return ConcatDataset([self, other])

    def gather(self, indices: Indices) -> Any:
        """The items at `indices` as one batch, whose columns may be arrays or tensors."""
        return stack_items(items_of(self, indices))


class IterableDataset:
    """An optional base for data that can only be read in order. Define `__iter__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")


def items_of(dataset: Indexed, indices: Iterable[Any]) -> list[Any]:
    """The items at `indices`. Hugging Face data sets fetch them at once, by `__getitems__`."""
    keys = indices.tolist() if isinstance(indices, np.ndarray) else list(indices)
    if stands_in(type(dataset), "__getitems__", "__getitem__"):
        return list(dataset.__getitems__(keys))  # type: ignore[attr-defined]
    return [dataset[key] for key in keys]


def gather(dataset: Indexed, indices: Indices) -> Any:
    """The items at `indices` as one batch, in the quickest way that `dataset` offers."""
    if isinstance(dataset, Dataset):
        return dataset.gather(indices)
    if isinstance(dataset, np.ndarray) and is_numeric(dataset):
        return dataset[indices]
    if isinstance(dataset, Tensor):
        return dataset[rl.asarray(indices, device=dataset.device)]
    return stack_items(items_of(dataset, indices))


def position(index: int, length: int) -> int:
    """`index` counted from the start of a data set of `length` items."""
    index = operator.index(index)
    if not -length <= index < length:
        raise IndexingError(f"index {index} is outside a data set of {length} items")
    return index % length


def positive(name: str, value: int) -> int:
    """`value`, which must be a whole number above zero."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer; got {value!r}")
    return int(value)


def by_position(dataset: Any) -> Any:
    """`dataset` in a form whose item `i` is its row `i`, as that of a frame or series is not."""
    if not is_labelled(dataset):
        return dataset
    if is_frame(dataset):
        return as_column(dataset)
    return _Series(dataset) if is_numeric(np.asarray(dataset)) else list(dataset)


class _Series(Dataset):
    """A series of numbers. Like a list's, its floats are exact as items and float32 in batches."""

    def __init__(self, series: Any) -> None:
        self.values = np.asarray(series)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        item = self.values[index]
        if item.dtype != np.float64:
            return item
        return item.astype(np.float32) if item.ndim else float(item)

    def gather(self, indices: Indices) -> Any:
        return self[indices]


class _Derived(Dataset):
    """Made from one `dataset`, whose classes it has unless it is given others."""

    dataset: Any

    @cached_property
    def classes(self) -> Any:
        return self.dataset.classes

    @cached_property
    def class_to_idx(self) -> Any:
        return self.dataset.class_to_idx


def _is_many(index: Any) -> bool:
    return isinstance(index, list | range) or getattr(index, "ndim", 0) > 0


class TensorDataset(Dataset):
    """Item `i` is the tuple of row `i` of each of `columns`.

    A column is a tensor, an array, a list, a data frame or a series. Tensors and arrays are not
    copied and keep their dtype. The floats of lists and frames become float32.

    >>> x, y = rl.data.TensorDataset(np.eye(3, dtype=np.float32), [7, 8, 9])[1]
    >>> x.tolist(), y.item()
    ([0.0, 1.0, 0.0], 8)
    """

    def __init__(self, *columns: Any) -> None:
        self.columns = tuple(map(as_column, columns))
        if len({x.shape[:1] for x in self.columns}) != 1 or not self.columns[0].shape:
            raise ShapeError(
                "TensorDataset needs one or more columns with the same number of rows",
                got={"shapes": [x.shape for x in self.columns]},
            )

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: Any) -> Any:
        if _is_many(index):
            chosen = np.array([position(i, len(self)) for i in index], np.int64)
            return as_tensors(tuple(gather(x, chosen) for x in self.columns))
        rows = index if isinstance(index, slice) else position(index, len(self))
        return as_tensors(tuple(x[rows] for x in self.columns))

    def gather(self, indices: Indices) -> Any:
        return tuple(gather(x, indices) for x in self.columns)


class MapDataset(_Derived):
    """Item `i` is `function(dataset[i])`, computed each time that it is asked for."""

    def __init__(self, dataset: Indexed, function: Callable[[Any], Any]) -> None:
        self.dataset, self.function = by_position(dataset), function

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.function(self.dataset[index])


class Subset(_Derived):
    """The items of `dataset` at `indices`."""

    def __init__(self, dataset: Indexed, indices: Any) -> None:
        chosen, length = np.asarray(indices), len(dataset)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise IndexingError(
                "Subset needs a list of integers",
                got={"shape": chosen.shape, "dtype": chosen.dtype},
            )
        if chosen.size:
            position(chosen.min(), length)
            position(chosen.max(), length)
        self.dataset = by_position(dataset)
        self.indices: Indices = chosen.astype(np.int64) % max(length, 1)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        if _is_many(index):
            return self.dataset[[int(self.indices[position(i, len(self))]) for i in index]]
        return self.dataset[int(self.indices[position(index, len(self))])]

    def gather(self, indices: Indices) -> Any:
        return gather(self.dataset, self.indices[indices])


class ConcatDataset(Dataset):
    """The items of each of `datasets` in turn."""

    def __init__(self, datasets: Iterable[Indexed]) -> None:
        self.datasets = list(map(by_position, datasets))
        self._starts = [0, *accumulate(map(len, self.datasets))]
        labels: dict[str, int] = {}
        names: dict[int, str] = {}
        for name, label in _numbered_classes(self):
            if labels.setdefault(name, label) != label:
                clash = f"{name!r} is both {labels[name]} and {label}"
            elif names.setdefault(label, name) != name:
                clash = f"{label} is both {names[label]!r} and {name!r}"
            else:
                continue
            raise ValueError(
                f"joined data sets must number their classes alike, but {clash}. "
                "Give each the same list, as in ImageFolder(path, classes=names)."
            )

    @cached_property
    def classes(self) -> Any:
        """The classes of the part that has most, if those of each other part are their start."""
        lists = [part.classes for part in self.datasets]
        longest = max(lists, key=len, default=None)
        if longest is None or any(list(x) != list(longest[: len(x)]) for x in lists):
            raise AttributeError("the parts of this ConcatDataset have no classes in common")
        return longest

    @cached_property
    def class_to_idx(self) -> dict[Any, int]:
        return {name: label for label, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Any:
        index = position(index, len(self))
        part = bisect_right(self._starts, index) - 1
        return self.datasets[part][index - self._starts[part]]


def _numbered_classes(dataset: Any) -> Iterator[tuple[str, int]]:
    """Each class with its label, in the parts whose labels no function of the user's changes."""
    if isinstance(dataset, ConcatDataset):
        for part in dataset.datasets:
            yield from _numbered_classes(part)
    elif isinstance(dataset, Subset):
        yield from _numbered_classes(dataset.dataset)
    elif not isinstance(dataset, MapDataset) and not getattr(dataset, "target_transform", None):
        yield from getattr(dataset, "class_to_idx", {}).items()


class WindowDataset(_Derived):
    """Item `i` stacks the `size` items of `dataset` that start at `i * stride`.

    >>> [window.tolist() for window in rl.data.WindowDataset(np.arange(6), size=3, stride=2)]
    [[0, 1, 2], [2, 3, 4]]
    """

    def __init__(self, dataset: Indexed, size: int, stride: int = 1) -> None:
        self.dataset = by_position(dataset)
        self.size, self.stride = positive("size", size), positive("stride", stride)

    def __len__(self) -> int:
        return max((len(self.dataset) - self.size) // self.stride + 1, 0)

    def __getitem__(self, index: int) -> Any:
        start = position(index, len(self)) * self.stride
        return as_tensors(gather(self.dataset, np.arange(start, start + self.size)))

    def gather(self, indices: Indices) -> Any:
        def windows(column: Any) -> Any:
            if isinstance(column, list):
                return [column[i : i + self.size] for i in range(0, len(column), self.size)]
            return column.reshape((len(indices), self.size, *column.shape[1:]))

        starts = np.array([position(index, len(self)) for index in indices]) * self.stride
        rows = starts[:, None] + np.arange(self.size)
        return map_columns(windows, gather(self.dataset, rows.ravel()))


def random_split(
    dataset: Indexed, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset]:
    """Disjoint random subsets. `lengths` are counts that add up to all, or fractions of it.

    >>> [len(part) for part in rl.data.random_split(range(11), [0.8, 0.2])]
    [9, 2]
    """
    dataset = by_position(dataset)
    total = len(dataset)
    if all(isinstance(n, int | np.integer) for n in lengths) and sum(lengths) == total:
        counts = [int(n) for n in lengths]
    elif math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
    else:
        counts = [-1]
    if min(counts) < 0:
        raise ValueError(
            f"random_split needs counts that add up to {total}, or fractions that add up to 1; "
            f"got {list(lengths)}"
        )
    order = host_rng(generator).permutation(total)
    return [Subset(dataset, part) for part in np.split(order, np.cumsum(counts)[:-1])]
