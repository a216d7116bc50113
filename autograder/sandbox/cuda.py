"""Starting NVIDIA's driver directly, since a framework that can't only says that it sees no GPU."""

import ctypes


def start_driver() -> None:
    """Raises OSError with the loader's or the driver's own words."""
    driver = ctypes.CDLL("libcuda.so.1")
    if code := driver.cuInit(0):
        name, meaning = ctypes.c_char_p(b"?"), ctypes.c_char_p(b"?")
        driver.cuGetErrorName(code, ctypes.byref(name))
        driver.cuGetErrorString(code, ctypes.byref(meaning))
        words = [(text.value or b"?").decode() for text in (name, meaning)]
        raise OSError(f"cuInit gave error {code}, {': '.join(words)}")
