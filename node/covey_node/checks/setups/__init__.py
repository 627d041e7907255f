"""Keeps what a check's `setup` installs, so that the next check need not install it again.

Only package managers' installs are kept, since any other command may have effects that no folder holds. An install can
build from the sources too, so what is kept fits only a copy that has every file which the install read.
"""
