import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rushlight as rl
from rushlight import data
from rushlight.data import transforms


@pytest.mark.parametrize(
    ("name", "mode", "colour", "expected"),
    [
        ("a.PNG", "L", 51, (51, 51, 51)),
        ("a.png", "1", 1, (255, 255, 255)),
        ("a.png", "I;16", 13107, (51, 51, 51)),
        ("a.png", "RGBA", (10, 20, 30, 255), (10, 20, 30)),
        ("a.png", "RGBA", (10, 20, 30, 0), (255, 255, 255)),
        ("a.png", "LA", (0, 204), (51, 51, 51)),
        ("a.JPG", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("a.gif", "RGB", (10, 20, 30), (10, 20, 30)),
        ("a.Tiff", "F", 0.2, (51, 51, 51)),
    ],
)
def test_every_mode_becomes_rgb(name, mode, colour, expected, tmp_path):
    (tmp_path / "class").mkdir()
    Image.new(mode, (5, 4), colour).save(tmp_path / "class" / name)
    ((image, label),) = data.ImageFolder(tmp_path)
    assert (image.shape, image.dtype, label) == ((3, 4, 5), rl.float32, 0)
    assert_allclose(image.numpy()[:, 2, 2] * 255, expected, atol=1)
    assert data.read_image(tmp_path / "class" / name, "L").shape == (1, 4, 5)


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate(["dog/b.png", "dog/deep/a.png", "cat/ü 1.jpeg", ".trash/a.png"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (8 + number, 6), "red").save(tmp_path / name)
    for name in [".DS_Store", "cat/._a.jpg", "cat/Thumbs.db", "cat/.cache/x.png", "__MACOSX/x.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    return tmp_path


def test_stray_files_are_passed_over(folder):
    fit = transforms.Compose([transforms.Resize(4), transforms.CenterCrop(4)])
    dataset = data.ImageFolder(folder, fit)
    ((images, labels),) = data.DataLoader(dataset, batch_size=9, num_workers=2)
    assert (dataset.classes, labels.tolist()) == (["cat", "dog"], [0, 1, 1])
    assert_array_equal(images.numpy(), [image.numpy() for image, _ in dataset])
    with pytest.raises(ValueError, match="Resize"):
        list(data.DataLoader(data.ImageFolder(folder), batch_size=9))


@pytest.mark.parametrize("kept", [0, 10, 45])
def test_a_broken_image_is_named(kept, folder):
    path = folder / "dog/b.png"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(data.DataError, match="dog/b.png"):
        list(data.DataLoader(data.ImageFolder(folder), num_workers=1))


def test_a_folder_of_the_wrong_form_says_so(folder):
    (folder / "bird/empty").mkdir(parents=True)
    for root, message in ((folder / "bird", "all empty"), (folder / "cat", "no class folders")):
        with pytest.raises(FileNotFoundError, match=message):
            data.ImageFolder(root)
    (folder / "bird/photos.zip").touch()
    with pytest.raises(FileNotFoundError, match="bird has no images.*photos.zip"):
        data.ImageFolder(folder)


def test_a_photo_that_needs_a_plugin_is_not_dropped(folder):
    (folder / "dog/IMG_1.HEIC").touch()
    with pytest.raises(data.DataError, match="IMG_1.HEIC.*no reader"):
        data.ImageFolder(folder)


def test_a_link_back_up_repeats_no_image(folder):
    (folder / "dog/deep/up").symlink_to(folder / "dog")
    (folder / "cat/top").symlink_to(folder)
    assert data.ImageFolder(folder).targets == [0, 1, 1]


def test_an_empty_class_folder_keeps_its_number(folder):
    (folder / "cow").mkdir()
    (folder / "cow/Thumbs.db").touch()
    dataset = data.ImageFolder(folder)
    assert (dataset.classes, dataset.targets) == (["cat", "cow", "dog"], [0, 2, 2])


def test_given_classes_settle_the_numbers_and_pass_through_wrappers(folder):
    names = ["dog", "ant", "cat"]
    dataset = data.ImageFolder(folder, classes=tuple(names))
    assert [(x.shape[2], label) for x, label in dataset] == [(8, 0), (9, 0), (10, 2)]
    part = data.random_split(dataset, [2, 1])[0]
    for wrapped in (dataset, part, data.MapDataset(part, tuple), part + dataset):
        assert (wrapped.classes, wrapped.class_to_idx) == (names, {"dog": 0, "ant": 1, "cat": 2})
    part.classes = ["other"]
    assert (part.classes, dataset.classes) == (["other"], names)
    assert not hasattr(data.Subset([1], [0]), "classes")
    assert not hasattr(dataset + [1], "classes")  # noqa: RUF005


@pytest.mark.parametrize(
    ("classes", "message"),
    [(["cat"], r"lacks \['dog'\]")]
    + [(x, "list of different") for x in ("cat", {"cat", "dog"}, ["cat", "dog", "cat"], [0, 1])],
)
def test_unfit_classes_are_refused(classes, message, folder):
    with pytest.raises(ValueError, match=message):
        data.ImageFolder(folder, classes=classes)


def test_folders_that_number_their_classes_differently_are_not_joined(folder):
    one, other = data.ImageFolder(folder), data.ImageFolder(folder, classes=["ant", "cat", "dog"])
    with pytest.raises(ValueError, match="0 is both 'cat' and 'ant'.*classes="):
        data.Subset(one, [0]) + other
    assert len(one + data.MapDataset(other, lambda item: (item[0], item[1] - 1))) == 6
    longer = data.ImageFolder(folder, classes=["cat", "dog", "eel"])
    assert (one + longer).classes == longer.classes


def test_a_transform_that_overrides_its_call_is_called(folder):
    class Dark(transforms.Resize):
        def __call__(self, image):
            return super().__call__(image) * 0

    steps = transforms.Compose([Dark((2, 2))])
    for dataset in (data.Digits(transform=steps), data.ImageFolder(folder, steps)):
        images, _ = next(iter(data.DataLoader(dataset, 2)))
        assert not images.numpy().any()


@pytest.mark.parametrize("channels", [1, 3])
def test_a_saved_grid_has_each_image_in_its_place(channels, tmp_path, rng):
    images = rng.uniform(-0.2, 1.2, (5, channels, 4, 6)).astype(np.float32)
    data.save_image(rl.tensor(images, requires_grad=True), tmp_path / "grid.png", nrow=3, padding=1)
    grid = np.atleast_3d(Image.open(tmp_path / "grid.png")).transpose(2, 0, 1) / 255
    assert grid.shape == (channels, 11, 22)
    assert_allclose(grid[:, 6:10, 8:14], images[4].clip(0, 1), atol=0.51 / 255)
    assert not grid[:, 5:, 14:].any()
    data.save_image(images[0], tmp_path / "one.png")
    assert Image.open(tmp_path / "one.png").size == (6, 4)


@pytest.mark.parametrize("size", [(28, 28), (4, 5), (7, 40), (1, 1), (13, 17)])
def test_resize_matches_pillow(size, rng):
    image = rng.random((1, 13, 17), np.float32)
    expected = Image.fromarray(image[0]).resize(size[::-1], Image.Resampling.BILINEAR)
    assert_allclose(transforms.Resize(size)(image).numpy()[0], np.asarray(expected), atol=1e-6)


def test_one_size_is_the_shorter_side():
    assert transforms.Resize(4)(rl.ones((3, 8, 20))).shape == (3, 4, 10)


def test_crop_and_normalize_follow_their_formulas(rng):
    image = rng.random((2, 6, 7), np.float32)
    steps = [transforms.CenterCrop((2, 3)), transforms.Normalize([0, 1], [2, 4]), lambda x: -x]
    expected = -(image[:, 2:4, 2:5] - [[[0]], [[1]]]) / [[[2]], [[4]]]
    assert_allclose(transforms.Compose(steps)(image).numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("transform", "outcomes"),
    [
        (transforms.RandomHorizontalFlip(), {(1, 2, 3, 4), (2, 1, 4, 3)}),
        (transforms.RandomVerticalFlip(p=1), {(3, 4, 1, 2)}),
        (transforms.RandomCrop((1, 2)), {(1, 2), (3, 4)}),
        (transforms.RandomCrop((4, 1), 1, fill=9), {(9, 9, 9, 9), (9, 1, 3, 9), (9, 2, 4, 9)}),
    ],
)
def test_each_image_of_a_batch_gets_its_own_draw(transform, outcomes):
    rl.random.seed(0)
    batch = np.broadcast_to(np.float32([[1, 2], [3, 4]]), (64, 1, 2, 2))
    assert set(map(tuple, transform(batch).numpy().reshape(64, -1).tolist())) == outcomes


@pytest.mark.parametrize(
    ("transform", "image", "error"),
    [
        (transforms.CenterCrop(5), np.ones((1, 4, 9)), ValueError),
        (transforms.Normalize([0, 0, 0], 1), np.ones((1, 4, 4)), ValueError),
        (transforms.Resize(2), np.ones((4, 4)), ValueError),
        (transforms.Resize(2), np.ones((1, 4, 4), np.uint8), TypeError),
    ],
)
def test_an_unfit_image_raises(transform, image, error):
    with pytest.raises(error, match=type(transform).__name__):
        transform(image)
