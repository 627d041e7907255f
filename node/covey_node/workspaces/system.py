"""The part of the operating system that every sandbox shows, and what is kept back inside it."""

import functools
import os
import re
import stat
from pathlib import Path

from covey.shortage import unless_shortage
from covey_node.workspaces.offers import Offer, gathered, homes, is_too_wide, names_in

_FOLDERS = """/usr /bin /sbin /lib /lib32 /lib64 /libx32 /sys /nix/store /gnu/store /run/current-system
    /run/opengl-driver /var/lib/gems /var/lib/ghc /var/lib/texmf"""
# Services keep their passwords in /etc, often for all to read, so this names only what programs need.
_OF_ETC = """passwd group nsswitch.conf hosts resolv.conf gai.conf services protocols localtime timezone locale.conf
    os-release lsb-release debian_version alpine-release redhat-release shells mtab mime.types ld.so.cache ld.so.conf
    ld.so.conf.d/* ld-musl-*.path alternatives terminfo/[a-z] ssl/certs ssl/cert.pem ssl/ca-bundle.pem ssl/openssl.cnf
    ca-certificates/extracted pki/ca-trust pki/java pki/tls/certs/ca-bundle* pki/tls/cert.pem pki/tls/openssl.cnf
    crypto-policies gnutls/config gitattributes fonts java java-* maven/m2.conf maven/toolchains.xml maven/logging/* R
    php php.ini php.d texmf mono clang ImageMagick-* chromium.d/* OpenCL/vendors vulkan/icd.d dotnet/install_location*
    static/ssl"""
_KEPT_BACK = "/usr/src /usr/local/src /usr/local/etc /usr/local/var /sys/firmware"
_OF_LOCAL_ETC = "php"
# A file system that is mounted here is the system's own. Any other is data.
_SYSTEM_MOUNT = re.compile(r"/usr(/local)?(/(s?bin|share|include|lib[^/]*(/.*)?))?|/sys/fs/cgroup(/.*)?|/lib[^/]*/.*")
_ESCAPE = re.compile(r"\\([0-7]{3})")
_BOUND = re.compile(r" (/.*)")


def offer() -> Offer:
    return gathered(_gather, _read("/proc/self/mountinfo"))


def sockets() -> set[str]:
    """The real paths of those that were bound by a full path, in the node's network."""
    return set(map(_real, _BOUND.findall(_read("/proc/net/unix"))))


def is_socket(path: str) -> bool:
    with unless_shortage(OSError):
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    return False


def _gather(offer: Offer, mountinfo: str) -> None:
    for folder in _FOLDERS.split():
        offer.show(folder)
    for folder, patterns in (("/etc", _OF_ETC), ("/usr/local/etc", _OF_LOCAL_ETC)):
        for path in (path for pattern in patterns.split() for path in offer.matching(folder, pattern)):
            _show_what_all_may_read(offer, path)
    shown = tuple(f"{folder}/" for folder in offer.places)
    points = (_ESCAPE.sub(lambda code: chr(int(code[1], 8)), line.split()[4]) for line in mountinfo.splitlines())
    data = (point for point in points if not _SYSTEM_MOUNT.fullmatch(point) and point not in offer.places)
    for folder in (*_KEPT_BACK.split(), *filter(is_too_wide, homes()), *data):
        # An empty one is not worth a mount.
        if folder.startswith(shown) and offer.watch(folder) and names_in(folder):
            offer.keep_back(folder)


def _show_what_all_may_read(offer: Offer, path: str) -> None:
    """Root needs no capability to read its own files."""
    if os.path.realpath(path).startswith("/proc/"):
        offer.links[path] = os.readlink(path)
    elif not _is_private(path):
        offer.show(path)
        _keep_back_private(offer, os.path.realpath(path))


def _keep_back_private(offer: Offer, folder: str) -> None:
    if os.path.isdir(folder) and offer.watch(folder):
        for path in (f"{folder}/{name}" for name in names_in(folder)):
            if not os.path.islink(path):
                (Offer.keep_back if _is_private(path) else _keep_back_private)(offer, path)


def _is_private(path: str) -> bool:
    with unless_shortage(OSError):
        return not os.stat(path).st_mode & stat.S_IROTH
    return True


def _read(file: str) -> str:
    with unless_shortage(OSError):
        return os.fsdecode(Path(file).read_bytes())
    return ""


_real = functools.lru_cache(4096)(os.path.realpath)
