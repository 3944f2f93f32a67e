import pytest

torch = pytest.importorskip("torch")

from squadsense_models.nn_torch import PaddedBatches  # noqa: E402


class StaticOutput:
    """Doubles its input. As a CUDA graph does, it writes every answer to the same buffer."""

    def __init__(self, dtype):
        self._buffer = torch.zeros(128, 3, dtype=dtype)

    def __call__(self, inputs):
        return torch.mul(inputs, 2, out=self._buffer[: len(inputs)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_later_batch_does_not_overwrite_the_answers_of_an_earlier_one(dtype):
    run = PaddedBatches(StaticOutput(dtype), torch.zeros(128, 3, dtype=dtype), sizes=(128, 16))
    inputs = torch.arange(1500.0).reshape(500, 3)
    assert torch.equal(run(inputs), 2 * inputs)
    assert run.sizes == [16, 128]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_each_row_gets_its_own_answer_from_a_cuda_graph(dtype):
    run = PaddedBatches(lambda inputs: 2 * inputs, torch.zeros(128, 3, dtype=dtype, device="cuda"), sizes=(128, 16))
    inputs = torch.arange(1500.0, device="cuda").reshape(500, 3)
    assert torch.equal(run(inputs), 2 * inputs)
