"""Lists what an install may have put beside the copy, such as a browser, and without which its packages do not work."""

from covey_node.trees.reaching import folder_in
from covey_node.trees.walking import Walk
from covey_node.workspaces.toolchains import Room

# Packages are copied out of these, and an interpreter is among a bundle's `needs`.
_OF_MANAGERS = frozenset(
    ("npm", "yarn", "pnpm", "pip", "uv", "poetry", "pypoetry", "node-gyp", "corepack_home", "uv_python_install_dir")
)
_LEVELS = 3


def in_room(room: Room) -> frozenset[str]:
    found = set[str]()
    for kind, folder in (("caches", room.caches), ("session", room.session)):
        with folder_in(folder) as top, Walk(top) as walk:
            for name, is_folder in walk:
                if name in _OF_MANAGERS:
                    continue
                if is_folder and walk.depth + 1 < _LEVELS:
                    walk.enter()
                else:
                    found.add(f"{kind}/{walk.path}")
    return frozenset(found)
