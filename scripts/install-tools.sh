#!/bin/sh
# Installs gdb and a C++ compiler if they are missing or, without the rights to, prints how.
set -eu

have() { command -v "$1" >/dev/null 2>&1; }

packages() {  # $1 is this distribution's package for the compiler.
    have gdb || printf ' gdb'
    have c++ || printf ' %s' "$1"
}

[ -n "$(packages g++)" ] || exit 0

if have apt-get; then
    line="apt-get update && apt-get install -y$(packages g++)"
elif have dnf; then
    line="dnf install -y$(packages gcc-c++)"
elif have zypper; then
    line="zypper install -y$(packages gcc-c++)"
elif have pacman; then
    line="pacman -S --noconfirm$(packages gcc)"
else
    echo "Missing:$(packages g++). With conda: conda install -c conda-forge$(packages gxx)" >&2
    exit 1
fi

if [ "$(id -u)" = 0 ]; then
    echo "==> $line"
    DEBIAN_FRONTEND=noninteractive sh -c "$line"
elif have sudo && sudo -n true 2>/dev/null; then
    echo "==> sudo sh -c '$line'"
    sudo sh -c "$line"
else
    echo "Missing:$(packages g++). Run this, then try again:" >&2
    echo "  sudo sh -c '$line'" >&2
    echo "or, without root: conda install -c conda-forge$(packages gxx)" >&2
    exit 1
fi
