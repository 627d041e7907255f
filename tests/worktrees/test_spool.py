from covey.git import CHUNK_BYTES
from covey_node.worktrees import spool


def test_a_bundle_that_is_dropped_while_it_is_sent_ends_early(tmp_path):
    (file := tmp_path / "bundle").write_bytes(bytes(CHUNK_BYTES + 1))
    chunks = spool.chunks(file, 0, "name")
    assert len(next(chunks).data) == CHUNK_BYTES
    file.unlink()
    assert not list(chunks)
