"""Masks and boxes, as tools save them, and as transforms move them."""

import json

import numpy as np
import pytest
from PIL import Image

import rushlight as rl
from rushlight import data
from rushlight.data import transforms as T

LABELS = np.array([[0, 1, 1], [2, 2, 0]], np.uint8)
COLOURS = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0]], np.uint8)
BY_COLOUR = {tuple(colour): label for label, colour in enumerate(COLOURS.tolist())}


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


def paletted(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(colours.tobytes())
    return image


def folder(root, *masks, ending="png", **options):
    for number, mask in enumerate(masks):
        size = mask.shape[:2] if isinstance(mask, np.ndarray) else mask.size[::-1]
        save(root / f"images/{number}.jpg", np.zeros(size, np.uint8))
        save(root / f"masks/{number}.{ending}", mask)
    return data.SegmentationFolder(root / "images", root / "masks", **options)


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (LABELS, {}),
        (LABELS.astype(np.uint16), {}),
        (LABELS.astype(np.float32), {"ending": "tif"}),
        (np.dstack([LABELS] * 3), {"ending": "bmp"}),
        (paletted(LABELS, COLOURS), {}),
        (paletted(2 - LABELS, COLOURS[::-1]), {"labels": BY_COLOUR}),
        (COLOURS[LABELS], {"labels": BY_COLOUR}),
        (LABELS * 100, {"labels": {0: 0, 100: 1, 200: 2}}),
    ],
)
def test_each_form_of_a_mask_gives_its_labels(mask, options, tmp_path):
    image, found = folder(tmp_path, mask, **options)[0]
    assert (image.shape, found.dtype, found.tolist()) == ((3, 2, 3), rl.int64, LABELS.tolist())


WHITE = (LABELS == 1) * np.uint8(255)


@pytest.mark.parametrize("mask", [WHITE, WHITE > 0, np.dstack([WHITE * 0] * 3 + [WHITE])])
def test_black_and_white_are_two_classes(mask, tmp_path):
    assert folder(tmp_path, WHITE * 0, mask)[1][1].tolist() == (LABELS == 1).tolist()


def test_white_beside_other_labels_is_kept(tmp_path):
    assert folder(tmp_path, WHITE, LABELS)[0][1].tolist() == WHITE.tolist()


def test_a_jpeg_mask_needs_labels_and_takes_the_nearest(tmp_path):
    mask = np.pad(np.full((5, 6), 255, np.uint8), 3)
    with pytest.raises(data.DataError, match="JPEG"):
        folder(tmp_path, mask, ending="jpg")
    masks = folder(tmp_path, mask, ending="jpg", labels={0: 0, 255: 1})
    assert masks[0][1].tolist() == (mask > 0).tolist()


@pytest.mark.parametrize(
    ("masks", "options", "cause"),
    [
        ([COLOURS[LABELS]], {}, "has colours"),
        ([LABELS], {"labels": {0: 0, 1: 1}}, "holds 2,"),
        ([paletted(LABELS, COLOURS), paletted(2 - LABELS, COLOURS[::-1])], {}, "unlike the others"),
        ([LABELS], {"names": ["0", "1"]}, "no mask for 1 of 2 names"),
    ],
)
def test_what_is_ambiguous_or_missing_is_named(masks, options, cause, tmp_path):
    with pytest.raises(data.DataError, match=cause):
        list(folder(tmp_path, *masks, **options))


def test_files_pair_by_name_and_not_by_order(tmp_path):
    for number in (1, 2, 10):
        save(tmp_path / f"city/{number}.tif", np.full((2, 2), number, np.uint8))
        save(tmp_path / f"city/{number}_mask.png", np.full((2, 2), number, np.uint8))
    pairs = data.SegmentationFolder(tmp_path, tmp_path, suffixes=("", "_mask"))
    ((images, masks),) = data.DataLoader(pairs, batch_size=3)
    assert (images[:, 0] * 255).round().tolist() == masks.tolist() and masks.max() == 10


@pytest.mark.parametrize("is_upright", [True, False])
def test_a_turned_photograph_follows_its_mask(is_upright, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    save(tmp_path / "images/a.png", LABELS, exif=exif)
    save(tmp_path / "masks/a.png", np.rot90(LABELS, -1) if is_upright else LABELS)
    image, mask = data.SegmentationFolder(tmp_path / "images", tmp_path / "masks")[0]
    assert (image[0] * 255).round().tolist() == mask.tolist()


def annotations():
    return {
        "images": [
            {"id": 9, "file_name": "b.png", "height": 20, "width": 30},
            {"id": 4, "file_name": "a.png", "height": 20, "width": 30},
        ],
        "categories": [{"id": 18, "name": "dog"}, {"id": 3, "name": "café"}],
        "annotations": [
            {"image_id": 9, "category_id": 18, "bbox": [2, 4, 10, 6.5]},
            {"image_id": 9, "category_id": 3, "bbox": [20, 1, 8, 3], "iscrowd": 1},
        ],
    }


def coco(root, content, encoding="utf-8", **options):
    for name in ("a.png", "b.png"):
        save(root / name, np.zeros((20, 30), np.uint8))
    (root / "all.json").write_text(json.dumps(content, ensure_ascii=False), encoding)
    return data.CocoDetection(root, root / "all.json", **options)


def changed(section, **fields):
    content = annotations()
    content[section][0].update(fields)
    return content


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (annotations(), "utf-16"),
        (
            changed("annotations", image_id="9", category_id=18.0, bbox=["2", 4, 10, 6.5]),
            "utf-8-sig",
        ),
        (changed("annotations", bbox=[12, 10.5, -10, -6.5]), "utf-8"),
        (changed("annotations", bbox=[], segmentation=[[2, 4, 12, 5, 3, 10.5]]), "utf-8"),
        (changed("images", file_name="C:\\photos\\b.png", width=None), "utf-8"),
    ],
)
def test_each_form_of_a_coco_file_gives_the_same_boxes(content, encoding, tmp_path):
    boxes = coco(tmp_path, content, encoding)
    (_, empty), (_, target) = boxes
    assert (boxes.classes, boxes.category_ids) == (["café", "dog"], [3, 18])
    assert (empty["boxes"].shape, empty["image_id"]) == ((0, 4), 4)
    assert target["boxes"].tolist() == [[2, 4, 12, 10.5], [20, 1, 28, 4]]
    assert (target["labels"].tolist(), target["iscrowd"].tolist()) == ([1, 0], [False, True])


def only(box):
    return annotations() | {"annotations": [{"image_id": 9, "category_id": 3, "bbox": box}]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([], "not in COCO's format"),
        (changed("annotations", category_id=5), "category_id is not listed"),
        (changed("annotations", bbox=[1, 2, 3]), "not four numbers"),
        (changed("images", id=4), "same id"),
        (changed("images", file_name="c.png"), "c.png, which is not in"),
        (changed("images", file_name="other/a.png"), "do not tell them apart"),
        (changed("images", width=60), r"\(20, 30\).*\(20, 60\)"),
        (only([0.1, 0.2, 0.5, 0.5]), "fractions"),
        (only([15, 5, 28, 18]), "two corners"),
    ],
)
def test_a_bad_coco_file_is_refused_with_its_fault(content, cause, tmp_path):
    with pytest.raises(data.DataError, match=cause):
        list(coco(tmp_path, content))


def test_classes_number_the_labels_of_another_split(tmp_path):
    boxes = coco(tmp_path, annotations(), classes=["dog", "cat", "café"])
    assert (boxes[1][1]["labels"].tolist(), boxes.category_ids) == ([0, 2], [18, None, 3])


def test_a_transform_of_the_image_alone_may_not_move_it(tmp_path):
    with pytest.raises(ValueError, match="transforms="):
        coco(tmp_path, annotations(), transform=T.Compose([T.RandomHorizontalFlip()]))


@pytest.mark.parametrize("seed", range(8))
def test_masks_and_boxes_move_with_their_image(seed):
    rl.random.seed(seed)
    mask = np.zeros((10, 12), np.int64)
    mask[1:4, 2:5], mask[7:9, 9:12] = 1, 2
    target = {"boxes": rl.tensor([[2.0, 1, 5, 4], [9, 7, 12, 9]]), "labels": rl.tensor([1, 2])}
    steps = [T.RandomHorizontalFlip(), T.Resize((20, 48)), T.RandomCrop((16, 30), padding=3)]
    augment = T.Compose([*steps, T.RandomVerticalFlip(), T.CenterCrop((15, 27)), T.Normalize(0, 1)])
    planes = np.stack([mask == 1, mask == 2])
    image, moved = augment(planes.astype(np.float32), target | {"masks": planes})
    assert moved["labels"].tolist() == [k + 1 for k in range(2) if image[k].max() > 0.4]
    for box, label, plane in zip(moved["boxes"], moved["labels"], moved["masks"], strict=True):
        rows, columns = np.nonzero(plane.numpy())
        assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert plane.tolist() == (image[label - 1] > 0.4).tolist()
