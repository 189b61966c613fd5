#!/bin/sh
# Puts conda-forge's cuda-gdb in .cache, for the tests that read recorded GPU cores.
set -eu
target=$PWD/.cache/cuda-gdb
[ ! -x "$target/bin/cuda-gdb" ] || exit 0

for installer in micromamba mamba conda; do
    if command -v $installer >/dev/null 2>&1; then
        echo "==> Installing cuda-gdb with $installer"
        exec $installer create -q -y -p "$target" -c conda-forge 'cuda-gdb=13.1.115=py311*'
    fi
done
echo "Without micromamba, mamba or conda, the tests that need cuda-gdb use the toolkit's, or skip." >&2
