import os
import subprocess

import pytest

from covey_node.trees.mirroring import mirror


def listing(top):
    script = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; find . -type f | sort | xargs cat"
    return subprocess.run(script, shell=True, cwd=top, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "mischief",
    [
        "touch -r a/one ../then; echo ONE > a/one; touch -r ../then a/one",
        "mv a c; mv b a; mv c b",
        "rm -r a; ln -s ../outside a",
        "rm link; mkdir -p link/deep; touch link/deep/x",
        "ln -sfn b link; chmod 700 a; chmod +x b/one; mkfifo a/pipe; rm kept",
    ],
)
def test_whatever_was_done_to_a_copy_is_undone(tmp_path, mischief):
    make = (
        "mkdir -p model/a model/b copy outside; cd model; echo one > a/one; echo other > b/one; ln -s a link; : >kept"
    )
    subprocess.run(make, shell=True, cwd=tmp_path, check=True)
    model, copy = tmp_path / "model", tmp_path / "copy"
    mirror(model, copy)
    (stamp := tmp_path / "stamp").touch()
    subprocess.run(mischief, shell=True, cwd=copy, check=True)
    assert listing(copy) != listing(model)
    mirror(model, copy, stamp.stat().st_ctime_ns)
    assert listing(copy) == listing(model) and not os.listdir(tmp_path / "outside")
    assert mirror(model, copy) == (0, 10)
