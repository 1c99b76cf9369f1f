"""Well-known data sets. The checksums are those that their makers publish."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.data import files
from rushlight.data.collate import stack_items
from rushlight.data.datasets import Dataset, Indices, position
from rushlight.data.files import DataError, Location, MissingDataError
from rushlight.data.formats.idx import find_idx, read_labelled
from rushlight.data.transforms import Images, batch_form

Change = Callable[[Any], Any] | None

_DIGIT_NAMES = tuple("0123456789")


class ImagesInMemory(Dataset):
    """Items `(image, label)`, from `data`, bytes of shape `(count, channels, height, width)`.

    An image is float32 from 0 to 1, before `transform`.
    """

    classes: Sequence[str]
    brightest = 255

    def __init__(
        self, data: NDArray[np.uint8], targets: Any, transform: Change, target_transform: Change
    ) -> None:
        self.data, self.targets = data, np.asarray(targets, np.int64)
        self.transform, self.target_transform = transform, target_transform

    def __len__(self) -> int:
        return len(self.data)

    def _images(self, index: int | Indices) -> Images:
        return np.divide(self.data[index], self.brightest, dtype=np.float32)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = position(index, len(self))
        image, label = rl.asarray(self._images(index)), int(self.targets[index])
        return _changed(self.transform, image), _changed(self.target_transform, label)

    def gather(self, indices: Indices) -> Any:
        transform = batch_form(self.transform)
        if transform is None:
            return super().gather(indices)
        labels = np.asarray(self.targets)[indices]
        if self.target_transform is not None:
            labels = stack_items([self.target_transform(label) for label in labels.tolist()])
        return transform(self._images(indices)), labels


def _changed(change: Change, value: Any) -> Any:
    return value if change is None else change(value)


class Digits(ImagesInMemory):
    """1,797 handwritten digits of 8 x 8 pixels, which come with Rushlight.

    Every fifth is a test image, so both parts have the same writers. They are by E. Alpaydin and
    C. Kaynak, from the UCI Machine Learning Repository, under CC BY 4.0.

    >>> image, label = rl.data.Digits()[0]
    >>> image.shape, label
    ((1, 8, 8), 1)
    """

    classes = _DIGIT_NAMES
    brightest = 16

    def __init__(
        self, *, train: bool = True, transform: Change = None, target_transform: Change = None
    ) -> None:
        folder = Path(__file__).with_name("bundled")
        images, labels = read_labelled(
            folder / "digits-images-idx3-ubyte.gz", folder / "digits-labels-idx1-ubyte.gz"
        )
        chosen = (np.arange(len(images)) % 5 != 0) == bool(train)
        super().__init__(images[chosen], labels[chosen], transform, target_transform)


class MNIST(ImagesInMemory):
    """70,000 handwritten digits of 28 x 28 pixels, or any other data in their format.

    The files, gzipped or not, are in `root` or in `root/MNIST/raw`, where `download` puts them.
    """

    classes = _DIGIT_NAMES
    folder: ClassVar[str] = "MNIST"
    url: ClassVar[str] = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    md5: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte": "ec29112dd5afa0611ce80d1b7f02629c",
    }

    def __init__(
        self,
        root: Location | None = None,
        train: bool = True,
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        root, part = files.data_root(root), "train" if train else "t10k"
        names = f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte"
        images, labels = read_labelled(*(self._locate(root, name, download) for name in names))
        super().__init__(images, labels, transform, target_transform)

    def _locate(self, root: Path, name: str, download: bool) -> Path:
        own = root / self.folder / "raw"
        found = find_idx(own, name) or find_idx(root, name)
        # An earlier download is checked again, and fetched again if it is damaged.
        if download and found in (None, own / f"{name}.gz"):
            return files.download(f"{self.url}{name}.gz", self.md5[name], own)
        if found is None:
            raise MissingDataError(
                f"there is no {name} or {name}.gz in {root}", hint="Pass download=True to fetch it."
            )
        return found


class FashionMNIST(MNIST):
    """70,000 pictures of clothes from Zalando, in the format of `MNIST`."""

    classes = (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    )
    folder = "FashionMNIST"
    url = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
    md5: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte": "bb300cfdad3c16e7a12a480ee83cd310",
    }


class CIFAR10(ImagesInMemory):
    """60,000 colour images of 32 x 32 pixels in 10 classes.

    `root` holds the archive of the binary version, or its unpacked folder. The Python version is
    not read, because it is made of pickles.
    """

    url: ClassVar[str] = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    md5: ClassVar[str] = "c32a1d4ab5d03f1284b67883e8d87530"
    _top = "cifar-10-batches-bin"
    _names_file = "batches.meta.txt"
    _train_files: Sequence[str] = tuple(f"data_batch_{n}.bin" for n in range(1, 6))
    _test_files: Sequence[str] = ("test_batch.bin",)
    _label_bytes = 1  # The last of them is the label.

    def __init__(
        self,
        root: Location | None = None,
        train: bool = True,
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        root, parts = files.data_root(root), self._train_files if train else self._test_files
        needed = (*parts, self._names_file)
        found = files.archive_files(
            root, self.url, self.md5, self._top, needed.__contains__, download
        )
        record = self._label_bytes + 3 * 32 * 32
        for name in needed:
            if name not in found:
                raise MissingDataError(f"the {self._top} in {root} lacks {name}")
            if name in parts and (len(found[name]) % record or not found[name]):
                raise DataError(
                    f"{name} in {root} is truncated: its {len(found[name])} bytes "
                    f"are not whole records of {record}"
                )
        rows = np.frombuffer(b"".join(found[name] for name in parts), np.uint8).reshape(-1, record)
        with files.reading(root / self._top / self._names_file):
            self.classes = tuple(found[self._names_file].decode("utf-8-sig").split())
        images = rows[:, self._label_bytes :].reshape(-1, 3, 32, 32)
        if not self.classes:
            raise DataError(f"{self._names_file} in {root} names no classes")
        super().__init__(images, rows[:, self._label_bytes - 1], transform, target_transform)


class CIFAR100(CIFAR10):
    """Like `CIFAR10`, with its 100 fine classes."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
    md5 = "03b5dce01913d631647c71ecec9e9cb8"
    _top = "cifar-100-binary"
    _names_file = "fine_label_names.txt"
    _train_files = ("train.bin",)
    _test_files = ("test.bin",)
    _label_bytes = 2


class IMDb(Dataset):
    """50,000 film reviews as `(text, label)`, the negative ones (0) before the positive (1).

    `root` holds `aclImdb_v1.tar.gz`, or its unpacked folder.
    """

    classes = ("neg", "pos")
    url: ClassVar[str] = "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz"
    md5: ClassVar[str] = "7c2ac02c03563afcf9b574c7e56c153a"

    def __init__(
        self,
        root: Location | None = None,
        train: bool = True,
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        root, part = files.data_root(root), "train" if train else "test"
        review = re.compile(rf"{part}/(neg|pos)/\d+_\d+\.txt")
        found = files.archive_files(
            root, self.url, self.md5, "aclImdb", lambda name: bool(review.fullmatch(name)), download
        )
        if not found:
            raise MissingDataError(f"the aclImdb in {root} has no reviews under {part}/")
        self.texts: list[str] = []
        for name in sorted(found):
            with files.reading(root / "aclImdb" / name):
                self.texts.append(found[name].decode("utf-8-sig"))
        self.targets = np.array([self.classes.index(name.split("/")[1]) for name in sorted(found)])
        self.transform, self.target_transform = transform, target_transform

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = position(index, len(self))
        text, label = self.texts[index], int(self.targets[index])
        return _changed(self.transform, text), _changed(self.target_transform, label)
