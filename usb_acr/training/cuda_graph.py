"""Capturing a step once and replaying it, so that the host no longer launches its kernels one by one."""

from collections.abc import Callable

import torch
from torch import Tensor

from usb_acr.console import print_notice

Tensors = dict[str, Tensor]

WARMUP_STEPS = 3  # real steps, in which torch compiles, cuDNN autotunes and the optimizer creates its state


class GraphBackend:
    """The CUDA calls, apart, so that tests can substitute them on a CPU."""

    def __init__(self) -> None:
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def warm_up(self, function: Callable[[], Tensors]) -> Tensors:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            outputs = function()
        torch.cuda.current_stream().wait_stream(self.stream)
        return outputs

    def capture(self, function: Callable[[], Tensors]) -> Tensors:
        """Executes nothing. The outputs are the tensors that every replay fills."""
        # A DataLoader's thread may pin memory meanwhile, which the default mode treats as an error.
        with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
            return function()

    def replay(self) -> None:
        self.graph.replay()


class CudaGraphStep:
    """Replaces `step`, whose inputs must keep their shapes and whose state must change in place."""

    def __init__(self, step: Callable[[Tensors], Tensors], backend: GraphBackend | None = None) -> None:
        self.step, self.backend, self.call_count = step, backend or GraphBackend(), 0
        self.inputs: Tensors = {}
        self.outputs: Tensors = {}

    def __call__(self, inputs: Tensors) -> Tensors:
        self.call_count += 1
        self.inputs = self.inputs or {name: torch.empty_like(tensor) for name, tensor in inputs.items()}
        for name, tensor in inputs.items():
            self.inputs[name].copy_(tensor)
        if self.call_count <= WARMUP_STEPS:
            return self.backend.warm_up(lambda: self.step(self.inputs))
        try:
            self.outputs = self.outputs or self.backend.capture(lambda: self.step(self.inputs))
        except RuntimeError:  # its traceback leads to the line that synchronizes
            print_notice("The step cannot be captured as a CUDA graph. Set cuda_graph to false.")
            raise
        self.backend.replay()
        return dict(self.outputs)
