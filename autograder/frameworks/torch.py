"""The adapter for PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from autograder.frameworks.base import Framework
from autograder.frameworks.deferred import torch


def _allow_tf32(products: bool, convolutions: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = products, convolutions


class Torch(Framework):
    module = "torch"
    uses_gpu = True

    def use_device(self, gpu: bool, threads: int) -> None:
        torch.set_num_threads(threads)
        if gpu:
            if torch.cuda.device_count() != 1:
                raise OSError("PyTorch sees no GPU. Install its CUDA build")
            torch.set_default_device("cuda")
            _allow_tf32(False, False)

    def wait(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    def to_host(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.to_host(item) for item in value]
        return value.numpy(force=True) if isinstance(value, torch.Tensor) else value

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
        _allow_tf32(False, False)
        try:
            yield
        finally:
            _allow_tf32(*before)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
