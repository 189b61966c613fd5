"""Makes an OpenGL context with no display, and prints its renderer. A bad driver may crash this."""

from __future__ import annotations

import ctypes
import sys
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_void_p

_PLATFORM_DEVICE, _OPENGL_API, _NONE = 0x313F, 0x30A2, 0x3038
_SURFACE_TYPE, _PBUFFER, _RENDERABLE_TYPE, _OPENGL = 0x3033, 0x1, 0x3040, 0x8
_RENDERER, _VERSION = 0x1F01, 0x1F02
_MOST_DEVICES = 32


def main() -> None:
    try:
        egl = ctypes.CDLL("libEGL.so.1")
    except OSError:
        sys.exit("libEGL.so.1 is not installed")
    egl.eglGetProcAddress.restype = egl.eglCreateContext.restype = c_void_p
    names = (b"eglQueryDevicesEXT", b"eglGetPlatformDisplayEXT", b"glGetString")
    query, get_display, get_string = map(egl.eglGetProcAddress, names)
    devices, count = (c_void_p * _MOST_DEVICES)(), c_int()
    if query and get_display:
        CFUNCTYPE(c_int, c_int, c_void_p, POINTER(c_int))(query)(
            _MOST_DEVICES, devices, byref(count)
        )
    for device in devices[: count.value]:
        opened = CFUNCTYPE(c_void_p, c_int, c_void_p, c_void_p)(get_display)
        display = c_void_p(opened(_PLATFORM_DEVICE, device, None))
        config, found = c_void_p(), c_int()
        wanted = (c_int * 5)(_SURFACE_TYPE, _PBUFFER, _RENDERABLE_TYPE, _OPENGL, _NONE)
        if (
            egl.eglInitialize(display, None, None)
            and egl.eglBindAPI(_OPENGL_API)
            and egl.eglChooseConfig(display, wanted, byref(config), 1, byref(found))
            and found.value
            and (context := egl.eglCreateContext(display, config, None, None))
            and egl.eglMakeCurrent(display, None, None, c_void_p(context))
        ):
            text = CFUNCTYPE(c_char_p, c_int)(get_string)
            print(f"{text(_RENDERER).decode()}, OpenGL {text(_VERSION).decode()}")
            return
    sys.exit(f"none of EGL's {count.value} devices gave a context (error {egl.eglGetError():#x})")
