#!/bin/sh
# Puts the debuggers that the tests need in .cache, from conda-forge.
set -eu

install() {  # $1 is the debugger's name, and the rest are its packages.
    name=$1
    shift
    [ ! -x ".cache/$name/bin/$name" ] || return 0
    for installer in micromamba mamba conda; do
        if command -v $installer >/dev/null 2>&1; then
            echo "==> Installing $name with $installer"
            $installer create -q -y -p "$PWD/.cache/$name" -c conda-forge "$@"
            return
        fi
    done
    echo "Without micromamba, mamba or conda, the tests use this machine's own $name." >&2
}

# It reads the recorded GPU cores.
install cuda-gdb 'cuda-gdb=13.1.115=py311*'

# On a processor with AMX, gdb 13 and older cannot call a function in the process.
release=$(gdb --version | sed -n '1s/.* \([0-9][0-9]*\)\..*/\1/p')
if grep -q amx_tile /proc/cpuinfo && [ "${release:-0}" -lt 14 ]; then
    install gdb gdb=14.2 python=3.11
fi
