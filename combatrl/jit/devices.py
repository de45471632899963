"""Moves arrays to a CUDA device, where they are torch tensors.

torch is imported only when a device is used.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from combatrl.validation.errors import InputError, match_choice, prefix_errors

if TYPE_CHECKING:
    import torch

CPU, CUDA = DEVICES = ("cpu", "cuda")

#: A NumPy array on the CPU. On a device, a torch tensor or `DeviceRecords`.
Array = Any


class ArrayOwner:
    """Marks a class whose attributes `move_to_device` replaces, in place."""


@dataclass(frozen=True)
class DeviceRecords:
    """A structured array on a device. Only kernels can read its fields."""

    #: uint8 `[*shape, dtype.itemsize]`, because torch has no structured dtypes.
    tensor: "torch.Tensor"
    dtype: np.dtype

    def __len__(self) -> int:
        return len(self.tensor)


def validate_device(device: object) -> str:
    """Return the name of `device`, if this machine has one."""
    with prefix_errors("device"):
        name = match_choice("device", str(device), DEVICES)
        if name == CUDA:
            get_torch_device()
    return name


def get_torch_device() -> "torch.device":
    import torch

    if not torch.cuda.is_available():
        raise InputError(
            f"cuda requires an NVIDIA GPU, and torch {torch.__version__} finds none. Use cpu."
        )
    return torch.device(CUDA, torch.cuda.current_device())


def move_to_device(value: Any, device: str) -> Any:
    """Return `value` with its NumPy arrays copied to `device`.

    This recurses into tuples, lists and the attributes of `ArrayOwner`s. Arrays that share memory
    still do afterwards. So a game allocates and fills NumPy arrays, and its caller moves it.
    """
    return value if device == CPU else _ArrayMover(get_torch_device()).move(value)


def to_numpy(array: Array) -> np.ndarray:
    """Return `array` on the host. For an array on a GPU, this waits for the device and copies."""
    if isinstance(array, np.ndarray):
        return array
    if isinstance(array, DeviceRecords):
        return to_numpy(array.tensor).view(array.dtype)[..., 0]
    return array.cpu().numpy()


def copy_to_host(source: Any, target: Any) -> None:
    """Overwrite the NumPy arrays in `target` with their counterparts in `source`."""
    copied_ids = set()

    def copy(source: Any, target: Any) -> None:
        if id(target) in copied_ids:
            return
        copied_ids.add(id(target))
        if isinstance(target, np.ndarray) and target.flags.writeable:
            target[...] = to_numpy(source)
        elif isinstance(target, tuple | list):
            for pair in zip(source, target, strict=True):
                copy(*pair)
        elif isinstance(target, ArrayOwner):
            for name in vars(target).keys() & vars(source).keys():
                copy(getattr(source, name), getattr(target, name))

    copy(source, target)


def is_integer_array(array: Array) -> bool:
    if isinstance(array, np.ndarray):
        return array.dtype.kind in "iu"
    return "int" in str(array.dtype)


class _ArrayMover:
    def __init__(self, device: "torch.device") -> None:
        self._device = device
        #: By `id`. Each entry keeps its source alive, so that the id is not reused.
        self._storages: dict[int, tuple[np.ndarray, torch.UntypedStorage]] = {}

    def move(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufV":
            return self._move_array(value)
        if isinstance(value, tuple | list):
            return getattr(value, "_make", type(value))(map(self.move, value))
        if isinstance(value, ArrayOwner):
            vars(value).update({name: self.move(item) for name, item in vars(value).items()})
        return value

    def _move_array(self, array: np.ndarray) -> Array:
        import torch

        if array.dtype.names:
            return DeviceRecords(self._move_array(array[..., None].view(np.uint8)), array.dtype)
        base = array.base
        if not (
            isinstance(base, np.ndarray)
            and base.flags.c_contiguous
            and all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
        ):
            base = array = np.asarray(array, order="C")
        if id(base) not in self._storages:
            content = torch.tensor(base.reshape(-1).view(np.uint8), device=self._device)
            self._storages[id(base)] = base, content.untyped_storage()
        return torch.empty(0, dtype=getattr(torch, array.dtype.name), device=self._device).set_(
            self._storages[id(base)][1],
            (array.ctypes.data - base.ctypes.data) // array.itemsize if array.size else 0,
            array.shape,
            [stride // array.itemsize for stride in array.strides],
        )
