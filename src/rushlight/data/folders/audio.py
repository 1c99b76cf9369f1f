"""Sound files."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.compat.options import checked
from rushlight.data.collate import stack_items
from rushlight.data.datasets import Indices, positive
from rushlight.data.files import AmbiguousDataError, DataError, Location, MissingDataError, reading
from rushlight.data.folders.listing import ClassFolders, files_of_kind, portable
from rushlight.data.formats.wav import Waveform, read_wav, resampled
from rushlight.tensors.tensor import Tensor

_WAV = frozenset({".wav", ".wave"})
# These are refused, not passed over.
_OTHER_SOUNDS = frozenset(
    {".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wma"}
)
# Speech Commands keeps long recordings to mix in beside its classes, and lists two of its subsets.
_NOISE = "_background_noise_"
_LISTS = {"validation": "validation_list.txt", "testing": "testing_list.txt"}


def read_audio(path: Location, sample_rate: int | None = None) -> tuple[Tensor, int]:
    """A WAV file as float32 `(channels, frames)` from -1 to 1, and its frames in a second.

    With `sample_rate`, it is resampled to that.
    """
    samples, rate = read_wav(Path(path).expanduser())
    wanted = rate if sample_rate is None else positive("sample_rate", sample_rate)
    return rl.asarray(resampled(samples, rate, wanted)), wanted


def _sound_files(folder: Path) -> list[Path]:
    files = files_of_kind(folder, "class folder", "sounds", _WAV | _OTHER_SOUNDS)
    for path in files:
        if path.suffix.lower() not in _WAV:
            raise DataError(f"cannot read {path}: only WAV files are read", hint="Convert it.")
    return files


class AudioFolder(ClassFolders):
    """Items `(waveform, label)` from `root/<class>/**/<WAV file>`, laid out as for `ImageFolder`.

    A waveform is `(channels, frames)`, mixed to one channel if `mono`, and cut or padded with
    silence to `length` frames. Files are resampled to `sample_rate`, and without it must all have
    one. `subset` is "training", "validation" or "testing", by the lists of Speech Commands.
    """

    _skipped = (_NOISE,)

    @checked
    def __init__(
        self,
        root: Location,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        sample_rate: int | None = None,
        length: int | None = None,
        mono: bool = True,
        subset: str | None = None,
        classes: Iterable[str] | None = None,
    ) -> None:
        super().__init__(root, transform, target_transform, classes, _sound_files)
        if subset is not None:
            self._keep(subset)
        self.length, self.mono = None if length is None else positive("length", length), mono
        self._resamples = sample_rate is not None
        rate = read_wav(self.samples[0][0])[1] if sample_rate is None else sample_rate
        self.sample_rate = positive("sample_rate", rate)

    def _keep(self, subset: str) -> None:
        require_choice("AudioFolder", "subset", subset, ("training", *_LISTS))
        keys = [portable(str(path.relative_to(self.root))) for path, _ in self.samples]
        listed: set[str] = set()
        for name in [_LISTS[subset]] if subset in _LISTS else _LISTS.values():
            if not (path := self.root / name).is_file():
                raise MissingDataError(f"the subset {subset!r} needs the list {path}")
            with reading(path):
                lines = path.read_text(encoding="utf-8-sig").splitlines()
            entries = {portable(line.strip()) for line in lines if line.strip()}
            # A list may outlast some of its classes, but one that fits no file would leak them all.
            if entries and entries.isdisjoint(keys):
                raise DataError(
                    f"{path} lists none of the files", hint="Each line is <class>/<file>.wav."
                )
            listed |= entries
        chosen = [(key in listed) == (subset in _LISTS) for key in keys]
        self.samples = list(compress(self.samples, chosen))
        if not self.samples:
            raise MissingDataError(f"{self.root} has no files in the subset {subset!r}")
        self.targets = [label for _, label in self.samples]

    def _decode(self, path: Path) -> Waveform:
        samples, rate = read_wav(path)
        if rate != self.sample_rate and not self._resamples:
            raise AmbiguousDataError(
                f"{path} is at {rate} Hz, but {self.samples[0][0]} is at {self.sample_rate}",
                hint="Pass sample_rate= to resample them all.",
            )
        samples = samples.mean(axis=0, keepdims=True) if self.mono else samples
        samples = resampled(samples, rate, self.sample_rate)[:, : self.length]
        return np.pad(samples, ((0, 0), (0, (self.length or samples.shape[1]) - samples.shape[1])))

    def gather(self, indices: Indices) -> Any:
        if self.transform is not None:
            return super().gather(indices)
        return stack_items([self._read(index) for index in indices])
