import io
import os
import stat
import zipfile

import pytest

from covey.errors import AlreadyExists, InvalidArgument, LimitExceeded, UnknownWorker, WrongState
from covey.limits import MIB
from covey.v1.order_pb2 import AddOrderRequest, MaterialsUpload, Order, UploadMaterialsRequest
from tests.orders.kit import archive, order, run


def files_in(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def entry(name, mode=stat.S_IFREG | 0o644, method=zipfile.ZIP_STORED):
    info = zipfile.ZipInfo(name)
    info.external_attr, info.compress_type = mode << 16, method
    return info


async def test_a_wrong_file_or_an_unknown_worker_is_refused(covey):
    with pytest.raises(InvalidArgument, match=r"2 faults\nline 8: .*\nline 9: "):
        await covey.orders.add(order(cycle="x", retry="y"), "sh")
    with pytest.raises(LimitExceeded, match="64 KiB"):
        await covey.orders.add(order() + " " * 70_000, "sh")
    with pytest.raises(UnknownWorker):
        await covey.orders.add(order(), "ghost")


async def test_an_order_can_be_added_again_but_not_edited(covey, worker):
    added = await covey.orders.add(order(), worker, key="fixed")
    assert await covey.orders.add(order(), worker, key="fixed") == added
    with pytest.raises(AlreadyExists, match="cannot be edited"):
        await covey.orders.add(order(title="Other"), worker, key="fixed")
    await covey.orders.delete(added.id)
    await covey.orders.add(order(title="Other"), worker, key="fixed")
    assert (await covey.orders.get("fixed@a")).text == order(title="Other")


async def test_materials_replace_the_same_names_and_leave_the_rest(covey, worker, workspace, tmp_path):
    await covey.orders.add(order(), worker, materials=archive(tmp_path / "1.zip", {"a": "old", "d/b": "kept"}))
    second = {"a": "new", "d\\資料": "c", "empty/": "", entry("go", stat.S_IFREG | 0o755): "true"}
    added = await covey.orders.add(order(), worker, materials=archive(tmp_path / "2.zip", second))
    assert files_in(workspace / "materials") == {
        "a": "new",
        "d": False,
        "d/b": "kept",
        "d/資料": "c",
        "empty": False,
        "go": "true",
    }
    assert added.materials == 3 and os.access(workspace / "materials/go", os.X_OK)
    assert os.listdir(workspace) == ["materials"]


@pytest.mark.parametrize(
    ("name", "size_bytes", "refusal", "cause"),
    [
        ("../out", 1, InvalidArgument, "leads out"),
        ("d\\..\\..\\out", 1, InvalidArgument, "leads out"),
        (entry("link", stat.S_IFLNK | 0o777), 1, InvalidArgument, "is a link"),
        (entry("packed", method=zipfile.ZIP_BZIP2), 1, InvalidArgument, "another method"),
        ("a/below", 1, InvalidArgument, "both a file and a folder"),
        ("big", 8 * MIB, LimitExceeded, "unpacks to more than 8 MiB"),
        ("folder", 1, WrongState, "a folder has that name"),
        ("planted/out", 1, WrongState, "a file or a link stands"),
    ],
)
async def test_a_bad_archive_is_refused_whole(
    covey, mesh, worker, workspace, tmp_path, name, size_bytes, refusal, cause
):
    (workspace / "materials/folder").mkdir(parents=True)
    (workspace / "materials/a").write_text("old")
    (workspace / "materials/planted").symlink_to(tmp_path)
    before = files_in(workspace)
    with pytest.raises(refusal, match=cause):
        await covey.orders.add(
            order(), worker, materials=archive(tmp_path / "m.zip", {"a": "new", name: "x" * size_bytes})
        )
    assert files_in(workspace) == before and not (tmp_path / "out").exists()
    assert not (await covey.orders.list(worker=worker)).orders and not os.listdir(mesh[0].home / "orders/uploads")


async def test_an_archive_that_is_absolute_damaged_or_too_large_changes_nothing(covey, worker, workspace, tmp_path):
    file = tmp_path / "m.zip"
    with pytest.raises(InvalidArgument, match="leads out"):
        await covey.orders.add(order(), worker, materials=archive(file, {entry(f"{tmp_path}/out"): "x"}))
    whole = archive(file, {"a": "fine", entry("b"): "content"}).read_bytes()
    for damaged in (whole.replace(b"content", b"contemt"), whole[:40], b""):
        file.write_bytes(damaged)
        with pytest.raises(InvalidArgument, match="no ZIP"):
            await covey.orders.add(order(), worker, materials=file)
    os.truncate(file, 1024 * MIB + 1)
    with pytest.raises(LimitExceeded, match="1 GiB"):
        await covey.orders.add(order(), worker, materials=file)
    with pytest.raises(LimitExceeded, match="1 GiB"):
        await covey.call("UploadMaterials", UploadMaterialsRequest(key="k", total_bytes=2**30 + 1), MaterialsUpload)
    assert files_in(workspace) == {}


async def test_an_upload_takes_repeats_and_says_where_to_go_on(covey, worker, workspace, tmp_path):
    whole = archive(tmp_path / "m.zip", {"a": "text"}).read_bytes()

    async def send(start, end):
        piece = UploadMaterialsRequest(key="k", offset=start, data=whole[start:end], total_bytes=len(whole))
        return (await covey.call("UploadMaterials", piece, MaterialsUpload)).received_bytes

    assert [await send(*span) for span in ((0, 9), (0, 9), (20, 30), (0, 0), (9, None))] == [9, 9, 9, 9, len(whole)]
    await covey.call("AddOrder", AddOrderRequest(worker=worker, text=order(), materials="k"), Order)
    assert (workspace / "materials/a").read_text() == "text"


async def test_materials_and_outputs_of_many_pieces_cross_nodes(covey, tmp_path):
    content = os.urandom(2 * MIB + 5)
    text = order("cp materials/blob copy.bin", outputs=["copy.bin"])
    ended = await run(covey, text, "sh@b", materials=archive(tmp_path / "m.zip", {"blob": content}), commands_only=True)
    await covey.orders.download(ended.id, into := io.BytesIO(), output="outputs/copy.bin")
    assert (ended.node, ended.status) == ("b", "done") and into.getvalue() == content


async def test_names_in_an_archive_are_utf_8_also_without_its_flag(covey, worker, workspace, tmp_path):
    def unflagged(name):
        """As macOS writes one. zipfile sets the flag for any name that is not ASCII."""
        file = archive(tmp_path / "m.zip", {"x" * len(name): ""})
        file.write_bytes(file.read_bytes().replace(b"x" * len(name), name))
        return file

    await covey.orders.add(order(), worker, materials=unflagged("報告.txt".encode()))
    with pytest.raises(InvalidArgument, match="not UTF-8"):
        await covey.orders.add(order(), worker, materials=unflagged("報告.txt".encode("big5")))
    assert [file.name for file in (workspace / "materials").iterdir()] == ["報告.txt"]
