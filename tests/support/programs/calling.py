"""Calls of each kind, each of which throws. The argument is the built example's folder."""

import contextlib
import sys
import threading

import torch

sys.path.insert(0, sys.argv[1])
from tiny_rasterizer import rasterize, scenes


def built_in():
    left, weight = torch.arange(6.0).reshape(2, 3), torch.ones(4, 5)
    torch.nn.functional.linear(left, weight * 2)


def with_a_list():
    torch.cat([torch.ones(2, 3), torch.full((2, 4), float("nan"))], dim=0)


def in_backward():
    x = torch.ones(3, requires_grad=True)
    y = x.exp()
    total = y.sum()
    y.add_(1)
    total.backward()


def in_an_extension():
    arguments = scenes.healthy("cpu")
    rasterize(arguments._replace(means3D=arguments.means3D[:, :2]))


def in_a_thread():
    def work():
        with contextlib.suppress(RuntimeError):
            torch.ones(2).dot(torch.ones(7))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


for case in (built_in, with_a_list, in_backward, in_an_extension, in_a_thread):
    with contextlib.suppress(RuntimeError):
        case()
