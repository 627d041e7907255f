# After `pip install`, pyenv writes its shims anew, and makes pip fail if it cannot, as in a sandbox.
pyenv-rehash() { :; }
export -f pyenv-rehash
