"""Running a network on a GPU: in batches of a few sizes, each from a CUDA graph.

All but the capture of a graph runs on any torch device, which is how it is tested without a GPU.
"""

from collections.abc import Callable, Sequence

import torch

BATCH_SIZES = (128, 16, 1024)
"""The first is always used. Another is used only if it gives the very same logits."""


class PaddedBatches:
    """Pads each batch to one of a few sizes.

    cuDNN picks its kernels by shape, and they may round differently. A size that does so is dropped, or a squad's
    confidence would depend on how many others shared its batch.
    """

    def __init__(self, network: torch.nn.Module, room: torch.Tensor, sizes: Sequence[int]) -> None:
        """`room` has the shape, type and layout of the largest batch, and is on the network's device."""
        self._network, self._room = network, room
        probe = torch.rand(room.shape, generator=torch.Generator().manual_seed(0)).to(room)
        self._runs = {size: self._prepare(size) for size in set(sizes)}
        logits = {size: self._run(probe, [size]) for size in self._runs}
        self.sizes = sorted(size for size in logits if torch.equal(logits[size], logits[sizes[0]]) or size == sizes[0])
        self._runs = {size: self._runs[size] for size in self.sizes}

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._run(inputs, self.sizes)

    @torch.no_grad()
    def _run(self, inputs: torch.Tensor, sizes: Sequence[int]) -> torch.Tensor:
        logits = []
        for batch in inputs.split(sizes[-1]):
            self._room[: len(batch)] = batch
            run = self._runs[next(size for size in sizes if size >= len(batch))]
            logits.append(run()[: len(batch)].float())  # a copy, since a graph always writes to the same place
        return torch.cat(logits)

    @torch.no_grad()
    def _prepare(self, size: int) -> Callable[[], torch.Tensor]:
        """What runs the network on the first `size` inputs. A graph launches its hundreds of kernels as one."""
        inputs = self._room[:size]
        if not inputs.is_cuda:
            return lambda: self._network(inputs)
        # cuDNN sets itself up in the first runs, which must not be captured.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self._network(inputs)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            logits: torch.Tensor = self._network(inputs)

        def replay() -> torch.Tensor:
            graph.replay()
            return logits

        return replay
