"""Places the positional arguments of a fork that no profile describes. Standard library only.

Forks insert their own arguments anywhere, but keep the matrices and the two tangents together.
"""

from __future__ import annotations

from typing import Iterable, Sequence

from ..tensors.array import Array
from .scope import Variable

_WHOLE_SH = (1, 4, 9, 16, 25)  # Coefficients for each degree.


def place(arguments: Sequence[Variable]) -> dict[str, int]:
    """The index of each argument that can be recognised, under Inria's name for it.

    The result is empty unless the camera and the means are among them.
    """
    return _Placer(arguments).place()


class _Placer:
    def __init__(self, arguments: Sequence[Variable]) -> None:
        self._arguments = arguments
        self._shapes = [each.shape if isinstance(each, Array) else () for each in arguments]
        self._places: dict[str, int] = {}

    def place(self) -> dict[str, int]:
        camera = self._camera()
        if camera is None:
            return {}
        view, tangents = camera
        before, after = range(view), range(tangents + 2, len(self._arguments))
        self._take("means3D", (n for n in before if self._shapes[n][1:] == (3,)))
        if not self._places:
            return {}
        self._places.update(viewmatrix=view, projmatrix=view + 1)
        self._places.update(tan_fovx=tangents, tan_fovy=tangents + 1)
        count = self._shapes[self._places["means3D"]][0]
        self._place_gaussians(before, count)
        self._place_harmonics(after, count)
        self._take("campos", self._with_shape(after, (3,), (1, 3)))
        self._place_image(before, after, count)
        return self._places

    def _is_number(self, index: int) -> bool:
        return isinstance(self._arguments[index], (int, float))

    def _is_integer(self, index: int) -> bool:
        return type(self._arguments[index]) is int

    def _dtype(self, index: int) -> str:
        argument = self._arguments[index]
        return argument.dtype.name if isinstance(argument, Array) else ""

    def _with_shape(self, among: Iterable[int], *wanted: tuple[int, ...]) -> list[int]:
        """Only tensors of floats count, since masks and indices have the same shapes."""
        return [n for n in among if self._shapes[n] in wanted and "float" in self._dtype(n)]

    def _take(self, name: str, candidates: Iterable[int]) -> None:
        """Give the name to the first candidate that has no name yet."""
        for index in candidates:
            if index not in self._places.values():
                self._places[name] = index
                return

    def _camera(self) -> tuple[int, int] | None:
        """Where the matrices begin, and where the tangents do. Some forks add a third matrix."""
        matrices = 0
        for at in range(len(self._arguments) - 3):
            if self._shapes[at][-2:] == (4, 4):
                matrices += 1
            elif matrices >= 2 and self._is_number(at) and self._is_number(at + 1):
                return at - matrices, at
            else:
                matrices = 0
        return None

    def _place_gaussians(self, before: range, count: int) -> None:
        self._take("scale_modifier", filter(self._is_number, before))
        modifier = self._places.get("scale_modifier", len(before))
        # Scales and rotations come just before the modifier. Colours look alike, but come early.
        self._take("rotations", self._with_shape(reversed(before[:modifier]), (count, 4)))
        self._take("opacity", self._with_shape(before, (count, 1)))
        if "rotations" in self._places:
            earlier = reversed(before[: self._places["rotations"]][-2:])
            self._take("scales", self._with_shape(earlier, (count, 3), (count, 2)))
        if (self._places["means3D"], modifier) == (1, 6):
            # Nothing was inserted here, so an input is in its usual place even with wrong rows.
            for name, at, row in (("opacity", 3, 1), ("scales", 4, 3), ("rotations", 5, 4)):
                if name not in self._places and self._shapes[at][1:] == (row,):
                    self._take(name, [at])
        self._take("cov3D_precomp", self._with_shape(before[modifier:], (count, 6)))
        self._take("colors", self._with_shape(before[2:4], (count, 3)))
        self._take("background", self._with_shape(before[:1], (3,)))

    def _place_harmonics(self, after: range, count: int) -> None:
        """Some forks pass the first coefficient as `dc`, and only the others in `sh`."""
        for first in self._with_shape(after[:-1], (count, 1, 3), (count, 3)):
            shape = self._shapes[first + 1]
            is_absent = shape == (0,) and len(self._shapes[first]) == 3
            if is_absent or (len(shape) == 3 and shape[::2] == (count, 3)):
                self._places.update(dc=first, sh=first + 1)
                break
        else:
            self._take("sh", self._with_shape(after, *((count, size, 3) for size in _WHOLE_SH)))
        if "sh" in self._places:
            numbers = [n for n in after if n > self._places["sh"] and self._is_number(n)]
            self._take("degree", filter(self._is_integer, numbers[:1]))
        else:  # With precomputed colours it follows an empty tensor.
            after_empty = (n for n in after if self._shapes[n - 1] == (0,))
            self._take("degree", filter(self._is_integer, after_empty))

    def _place_image(self, before: range, after: range, count: int) -> None:
        """A backward call is given the byte buffers, and has the image's gradient for its size."""
        if sum(self._dtype(n) == "uint8" and len(self._shapes[n]) == 1 for n in after) >= 2:
            integers = (n for n in before if self._dtype(n) == "int32")
            self._take("radii", (n for n in integers if self._shapes[n] == (count,)))
            images = [n for n in after if len(self._shapes[n]) == 3]
            # Channels come first, which a map of subpixel offsets does not have.
            self._take("dL_dout_color", (n for n in images if self._shapes[n][0] == 3))
            if "dL_dout_color" not in self._places:
                planar = (n for n in images if self._shapes[n][0] <= min(self._shapes[n][1:]))
                self._take("dL_dout_color", planar)
            return
        for at in after[:-1]:
            if at >= self._places.get("degree", len(self._arguments)):
                break
            if self._is_integer(at) and self._is_integer(at + 1):
                self._places.update(image_height=at, image_width=at + 1)
                break
