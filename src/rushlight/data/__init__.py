"""Data sets, and loaders that turn them into batches."""

from rushlight.data import transforms
from rushlight.data.classics import CIFAR10, CIFAR100, MNIST, Digits, FashionMNIST, IMDb
from rushlight.data.collate import default_collate
from rushlight.data.datasets import (
    ConcatDataset,
    Dataset,
    IterableDataset,
    MapDataset,
    Subset,
    TensorDataset,
    WindowDataset,
    random_split,
)
from rushlight.data.disk import DiskDataset, save_dataset
from rushlight.data.files import DataError
from rushlight.data.folders.audio import AudioFolder, read_audio
from rushlight.data.folders.coco import CocoDetection
from rushlight.data.folders.images import ImageFolder, make_grid, read_image, save_image
from rushlight.data.folders.segmentation import SegmentationFolder
from rushlight.data.loader import DataLoader
from rushlight.data.samplers import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "AudioFolder",
    "BatchSampler",
    "CocoDetection",
    "ConcatDataset",
    "DataError",
    "DataLoader",
    "Dataset",
    "Digits",
    "DiskDataset",
    "FashionMNIST",
    "IMDb",
    "ImageFolder",
    "IterableDataset",
    "MapDataset",
    "RandomSampler",
    "Sampler",
    "SegmentationFolder",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "WindowDataset",
    "default_collate",
    "make_grid",
    "random_split",
    "read_audio",
    "read_image",
    "save_dataset",
    "save_image",
    "transforms",
]
