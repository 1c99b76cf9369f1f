import gzip
import hashlib
import os
import stat
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import rushlight as rl
from rushlight import data
from tests.data.samples import idx, write_mnist, write_tar


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A web server on the loopback address, for the files in its `folder`, after `mishaps`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    folder, requests, mishaps = tmp_path / "served", [], []
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            if not mishaps:
                super().do_GET()
            elif (status := mishaps.pop(0)) == "cut":
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\nhalf")
            else:
                self.send_error(status)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(
            folder=folder,
            url=f"http://127.0.0.1:{http.server_port}/",
            requests=requests,
            mishaps=mishaps,
        )
        http.shutdown()


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def served_mnist(kind, server):
    sums = {name: md5(server.folder / f"{name}.gz") for name in kind.md5}
    return type("Served", (kind,), {"url": server.url, "md5": sums})


def served_archive(kind, server, files):
    name = kind.url.rpartition("/")[2]
    write_tar(server.folder / name, files)
    return type("Served", (kind,), {"url": server.url + name, "md5": md5(server.folder / name)})


def assert_holds(dataset, images, labels):
    ((batch, targets),) = data.DataLoader(dataset, batch_size=len(labels))
    assert (batch.dtype, targets.dtype) == (rl.float32, rl.int64)
    assert_allclose(batch.numpy(), images, rtol=1e-6)
    assert_array_equal(targets.numpy(), labels)
    assert_array_equal(dataset[-1][0].numpy(), batch.numpy()[-1])
    assert dataset[-1][1] == labels[-1]


def test_digits_are_scikit_learns_split_in_two():
    digits = load_digits()
    held_out = np.arange(1797) % 5 == 0
    for train, chosen in ((True, ~held_out), (False, held_out)):
        images = digits.images[chosen, None] / 16
        assert_holds(data.Digits(train=train), images, digits.target[chosen])


@pytest.mark.parametrize("gzipped", [True, False])
def test_mnist_is_read_from_a_folder(gzipped, tmp_path, rng):
    for train, (images, labels) in write_mnist(tmp_path, rng, gzipped=gzipped).items():
        assert_holds(data.MNIST(tmp_path, train=train), images[:, None] / 255, labels)


@pytest.mark.parametrize("rename", [lambda n: n.replace("-idx", ".idx"), lambda n: n + ".gz"])
def test_mnist_is_read_as_unpackers_leave_it(rename, tmp_path, rng):
    images, labels = write_mnist(tmp_path, rng, gzipped=False)[True]
    for path in list(tmp_path.iterdir()):
        path.rename(tmp_path / rename(path.name))
    assert_holds(data.MNIST(tmp_path), images[:, None] / 255, labels)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda raw: raw[:-1], "is truncated"),
        (lambda raw: raw + b"\0", "is too long"),
        (lambda raw: gzip.compress(raw)[:-20], "cannot read"),
        (lambda raw: b"", "does not start as an IDX file"),
        (lambda raw: b"<html>Not Found</html>", "does not start as an IDX file"),
        (lambda raw: idx(np.zeros((3, 28, 28), np.uint8)), "has 3 images, but .* 12 labels"),
    ],
)
def test_a_damaged_file_is_named(damage, message, tmp_path, rng):
    write_mnist(tmp_path, rng, gzipped=False)
    path = tmp_path / "train-images-idx3-ubyte"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(data.DataError, match=message) as caught:
        data.MNIST(tmp_path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("kind", [data.MNIST, data.CIFAR10, data.CIFAR100, data.IMDb])
def test_nothing_is_downloaded_unasked(kind, server, tmp_path):
    local = type("Served", (kind,), {"url": server.url + "archive.tar.gz"})
    with pytest.raises(FileNotFoundError, match=tmp_path.name):
        local(tmp_path)
    assert not server.requests


def test_mnist_and_fashion_download_once_and_side_by_side(server, tmp_path, rng):
    for kind in (data.MNIST, data.FashionMNIST):
        images, labels = write_mnist(server.folder, rng)[True]
        for _ in range(2):
            dataset = served_mnist(kind, server)(tmp_path / "root", download=True)
            assert_holds(dataset, images[:, None] / 255, labels)
    assert len(server.requests) == 4


def test_a_damaged_download_is_fetched_again(server, tmp_path, rng):
    images, labels = write_mnist(server.folder, rng)[False]
    kind = served_mnist(data.MNIST, server)
    kind(tmp_path, train=False, download=True)
    (tmp_path / "MNIST/raw/t10k-images-idx3-ubyte.gz").write_bytes(b"half")
    assert_holds(kind(tmp_path, train=False, download=True), images[:, None] / 255, labels)


def test_a_download_outlasts_a_short_outage_but_not_a_long_one(server, tmp_path, rng):
    images, labels = write_mnist(server.folder, rng)[True]
    kind = served_mnist(data.MNIST, server)
    server.mishaps += [503, "cut", 429, 502]
    assert_holds(kind(tmp_path / "a", download=True), images[:, None] / 255, labels)
    server.mishaps += [503] * 9
    with pytest.raises(data.DataError, match="cannot download .*503"):
        kind(tmp_path / "b", download=True)
    assert len(server.mishaps) == 4


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_written_files_have_the_permissions_of_the_umask(umask, server, tmp_path, rng):
    write_mnist(server.folder, rng)
    before = os.umask(umask)
    try:
        served_mnist(data.MNIST, server)(tmp_path / "root", download=True)
        data.save_dataset([1], tmp_path / "root/saved/items.db")
    finally:
        os.umask(before)
    found = {(x.is_dir(), stat.S_IMODE(x.stat().st_mode)) for x in (tmp_path / "root").rglob("*")}
    assert found == {(True, 0o777 & ~umask), (False, 0o666 & ~umask)}


@pytest.mark.parametrize("fault", ["checksum", "absent"])
def test_a_failed_download_leaves_nothing(fault, server, tmp_path, rng):
    write_mnist(server.folder, rng)
    kind = served_mnist(data.MNIST, server)
    if fault == "checksum":
        write_mnist(server.folder, rng)
    else:
        (server.folder / "train-images-idx3-ubyte.gz").unlink()
    with pytest.raises(data.DataError, match="cannot download .*(MD5|404)"):
        kind(tmp_path / "root", download=True)
    assert not [path for path in (tmp_path / "root").rglob("*") if path.is_file()]


def cifar_records(rng, label_bytes, count=3):
    labels = rng.integers(10, size=(count, label_bytes), dtype=np.uint8)
    images = rng.integers(256, size=(count, 3, 32, 32), dtype=np.uint8)
    content = b"".join(a.tobytes() + b.tobytes() for a, b in zip(labels, images, strict=True))
    return content, images, labels[:, -1]


def test_cifar10_comes_from_a_download_or_an_unpacked_folder(server, tmp_path, rng):
    names = [f"data_batch_{n}.bin" for n in (3, 1, 2, 5, 4)] + ["test_batch.bin"]
    parts = {name: cifar_records(rng, 1) for name in names}
    files = {f"cifar-10-batches-bin/{name}": part[0] for name, part in parts.items()}
    files["cifar-10-batches-bin/batches.meta.txt"] = b"\xef\xbb\xbfairplane\r\nautomobile\n\n"
    kind = served_archive(data.CIFAR10, server, files)
    train = [parts[name] for name in sorted(names[:5])]
    images, labels = (np.concatenate([part[i] for part in train]) for i in (1, 2))
    assert_holds(kind(tmp_path / "a", download=True), images / 255, labels)

    with tarfile.open(tmp_path / "a/cifar-10-binary.tar.gz") as tar:
        tar.extractall(tmp_path / "b", filter="data")
    for root in (tmp_path / "a", tmp_path / "b", tmp_path / "b/cifar-10-batches-bin"):
        test = kind(root, train=False)
        assert_holds(test, parts["test_batch.bin"][1] / 255, parts["test_batch.bin"][2])
        assert test.classes == ("airplane", "automobile")

    (tmp_path / "b/cifar-10-batches-bin/test_batch.bin").write_bytes(parts[names[0]][0][:-1])
    with pytest.raises(data.DataError, match="test_batch.bin .* is truncated"):
        kind(tmp_path / "b", train=False)
    (tmp_path / "b/cifar-10-batches-bin/batches.meta.txt").write_bytes(b"")
    with pytest.raises(data.DataError, match="batches.meta.txt .* names no classes"):
        kind(tmp_path / "b")
    archive = tmp_path / "a/cifar-10-binary.tar.gz"
    archive.write_bytes(archive.read_bytes()[:20_000])
    with pytest.raises(data.DataError, match="cannot read .*tar.gz"):
        kind(tmp_path / "a")


def test_cifar100_has_the_fine_labels(server, tmp_path, rng):
    content, images, labels = cifar_records(rng, 2)
    files = {"train.bin": content, "fine_label_names.txt": b"apple\naquarium_fish\n"}
    kind = served_archive(
        data.CIFAR100, server, {f"cifar-100-binary/{k}": v for k, v in files.items()}
    )
    assert_holds(kind(tmp_path, download=True), images / 255, labels)
    with pytest.raises(FileNotFoundError, match="lacks test.bin"):
        kind(tmp_path, train=False)


def test_imdb_has_only_the_labelled_reviews_of_its_part(server, tmp_path):
    files = {
        "train/pos/0_9.txt": "Très bien.<br />",
        "train/neg/0_1.txt": "Dull.",
        "train/unsup/0_0.txt": "No label.",
        "train/urls_pos.txt": "",
        "train/neg/._0_1.txt": "",
        "test/pos/7_8.txt": "Fine.",
    }
    kind = served_archive(data.IMDb, server, {f"aclImdb/{k}": v.encode() for k, v in files.items()})
    ((texts, labels),) = data.DataLoader(kind(tmp_path, download=True), batch_size=9)
    assert (texts, labels.tolist()) == (["Dull.", "Très bien.<br />"], [0, 1])
    assert list(kind(tmp_path, train=False, transform=str.lower)) == [("fine.", 1)]


def test_missing_mnist_files_suggest_the_download(tmp_path):
    with pytest.raises(data.DataError, match="download=True"):
        data.MNIST(tmp_path)
