"""The arrays in a shard: NPY bytes, or pickles that are read without building anything that they name."""

import io
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _Dtype:
    def __init__(self, code: str, *flags: Any) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]


class _Array:
    """Collects what NumPy pickles. NumPy's own classes could be talked into reading bytes as pointers."""

    def __init__(self, raw: Any = None, dtype: Any = None, shape: Any = None, order: Any = "C", *axes: Any) -> None:
        self.raw, self.dtype, self.shape, self.order = raw, dtype, shape, order

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.shape, self.dtype, by_column, self.raw = state[-4:]
        self.order = "F" if by_column else "C"

    def built(self) -> NDArray[Any]:
        if self.dtype.code not in ("f2", "f4", "f8"):
            raise ValueError("not an array of floats")
        dtype = np.dtype(self.dtype.code).newbyteorder(self.dtype.byte_order)
        return np.frombuffer(self.raw, dtype).reshape(self.shape, order=self.order)


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return _Dtype if name == "dtype" else _Array
        if (module, name) == ("_codecs", "encode"):  # How protocol 2 spells bytes.
            return lambda text, encoding: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it pickles {module}.{name}, which could run code")


def read_array(content: bytes) -> NDArray[Any]:
    """Raises whatever a damaged member makes NumPy or the unpickler raise."""
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return np.load(io.BytesIO(content), allow_pickle=False)
    found = _ArrayUnpickler(io.BytesIO(content)).load()
    if not isinstance(found, _Array):
        raise ValueError("not an array")
    return found.built()


def npy_bytes(array: NDArray[Any]) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()
