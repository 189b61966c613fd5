"""Render a scene or a saved snapshot with tiny_rasterizer."""

from __future__ import annotations

import argparse

import torch
from tiny_rasterizer import WITH_CUDA, Arguments, rasterize, render, scenes, set_guarded
from tiny_rasterizer.autograd import DIFFERENTIABLE

SCENES = {"healthy": scenes.healthy, "broken": scenes.broken, "indefinite": scenes.indefinite}


def parse_options() -> argparse.Namespace:
    has_cuda = WITH_CUDA and torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if has_cuda else "cpu")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--scene", choices=SCENES, default="healthy")
    source.add_argument("--snapshot", metavar="FILE", help="the 19 arguments, from torch.save")
    parser.add_argument("--unguarded", action="store_true", help="let a NaN radius crash")
    parser.add_argument("--backward", action="store_true", help="also run the backward pass")
    parser.add_argument("--output", metavar="PNG", help="save the image (needs Pillow)")
    options = parser.parse_args()
    if options.device == "cuda" and not has_cuda:
        parser.error("--device cuda needs a GPU and an extension built with CUDA")
    return options


def load_snapshot(path: str) -> Arguments:
    try:
        values = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise SystemExit(f"cannot read {path}: {error.strerror}") from error
    if not isinstance(values, (tuple, list)) or len(values) != len(Arguments._fields):
        raise SystemExit(f"{path} does not hold the 19 arguments of a forward call")
    return Arguments(*values)


def save_image(color: torch.Tensor, path: str) -> None:
    try:
        from PIL import Image
    except ImportError as error:
        raise SystemExit("--output needs Pillow: pip install pillow") from error
    _, height, width = color.shape
    pixels = (color.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).flatten()
    Image.frombytes("RGB", (width, height), bytes(pixels.tolist())).save(path, "PNG")


def print_gradients(args: Arguments) -> None:
    """Differentiate the image's mean square, and print the norm of each input's gradient."""
    tensors = {
        name: value.detach() for name, value in args._asdict().items() if torch.is_tensor(value)
    }
    leaves = {
        name: tensors[name].requires_grad_() for name in DIFFERENTIABLE if tensors[name].numel()
    }
    if not leaves:
        raise SystemExit("--backward needs at least one Gaussian")
    render(args._replace(**tensors)).square().mean().backward()
    for name, leaf in leaves.items():
        print(f"gradient of {name}: norm {leaf.grad.norm():.3e}")


def main() -> None:
    options = parse_options()
    args = load_snapshot(options.snapshot) if options.snapshot else SCENES[options.scene]()
    set_guarded(not options.unguarded)
    result = rasterize(args.to(options.device))
    visible = int((result.radii > 0).sum())
    print(f"{len(result.radii)} Gaussians, {visible} visible, {result.num_rendered} intersections")
    if options.output:
        save_image(result.color, options.output)
    if options.backward:
        print_gradients(args.to(options.device))


if __name__ == "__main__":
    main()
