#!/bin/sh
# Records the GPU cores that tests/gdb/test_gpu_cores.py reads. It needs a GPU, nvcc and torch.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
# A core holds the paths that it was built from.
work=/tmp/gdb-torch-cores
rm -rf $work
cp -r "$here/../../../examples/rasterizer/src" $work
cp "$here"/*.cu $work
ln -s "$(python3 -c 'import torch; print(torch.__path__[0])')/include" $work/include
cd $work
nvcc -std=c++17 -g -G -arch=native -o fault fault.cu
nvcc -std=c++20 -g -G -arch=native -Iinclude -o look operands.cu

export CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1
CUDA_COREDUMP_FILE=ranges ./fault || true
CUDA_COREDUMP_FILE=preprocess ./fault trap || true
CUDA_COREDUMP_FILE=no-memory CUDA_COREDUMP_GENERATION_FLAGS=skip_global_memory ./fault trap || true
CUDA_COREDUMP_FILE=operands ./look || true
tar -c --owner=0 --group=0 ranges preprocess no-memory operands | xz -9 > "$here/cores.tar.xz"
