"""train.py ddp|rpc|rpc-tcp RANK STEPS: trains a small model in two processes, half a batch each.

Rank 0 then trains it alone, and the losses must be the same at every step.
"""

import sys
import time
from collections.abc import Callable

import torch
from torch import distributed, nn
from torch.distributed import rpc

RANKS = 2
BATCH = 64

Step = Callable[[int], float]


def make_model() -> nn.Module:
    torch.manual_seed(1)
    return nn.Sequential(
        nn.Linear(32, 512), nn.Tanh(), nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 1)
    )


def backward(model: nn.Module, step: int, rank: int = 0, ranks: int = 1) -> torch.Tensor:
    """Finds the gradients for this rank's share of a step's batch, and returns its loss."""
    inputs = torch.randn(BATCH, 32, generator=torch.Generator().manual_seed(step))[rank::ranks]
    model.zero_grad()
    loss = nn.functional.mse_loss(model(inputs), inputs[:, :4].sum(1, keepdim=True))
    loss.backward()
    return loss.detach()


def train(model: nn.Module, step: Step, steps: int) -> list[float]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    losses = []
    for number in range(steps):
        losses.append(step(number))
        optimizer.step()
    return losses


def data_parallel(rank: int) -> tuple[nn.Module, Step]:
    """DistributedDataParallel over Gloo, which averages the gradients."""
    distributed.init_process_group("gloo", rank=rank, world_size=RANKS)
    model = nn.parallel.DistributedDataParallel(make_model())

    def step(number: int) -> float:
        loss = backward(model, number, rank, RANKS)
        distributed.all_reduce(loss)
        return float(loss) / RANKS

    return model, step


replica = make_model()


def work(weights: torch.Tensor, number: int, rank: int) -> list[torch.Tensor]:
    nn.utils.vector_to_parameters(weights, replica.parameters())
    loss = backward(replica, number, rank, RANKS)
    return [loss, *(parameter.grad for parameter in replica.parameters())]


def parameter_server(rank: int, transport: str) -> tuple[nn.Module, Step]:
    """Rank 0 sends out the weights by RPC, and gets gradients back."""
    options = rpc.TensorPipeRpcBackendOptions(
        num_worker_threads=2, rpc_timeout=180, _transports=[transport], _channels=["basic"]
    )
    rpc.init_rpc(f"rank{rank}", rank=rank, world_size=RANKS, rpc_backend_options=options)
    model = make_model()

    def step(number: int) -> float:
        weights = nn.utils.parameters_to_vector(model.parameters()).detach()
        calls = [rpc.rpc_async(f"rank{r}", work, (weights, number, r)) for r in range(1, RANKS)]
        results = [work(weights, number, 0), *torch.futures.wait_all(calls)]
        loss, *gradients = (torch.stack(parts).mean(0) for parts in zip(*results, strict=True))
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.grad = gradient
        return float(loss)

    return model, step


def check(mode: str, losses: list[float], seconds: float) -> None:
    model = make_model()
    alone = train(model, lambda number: float(backward(model, number)), len(losses))
    if not torch.allclose(torch.tensor(losses), torch.tensor(alone), rtol=1e-3):
        sys.exit(f"the losses {losses} differ from those of one process, {alone}")
    if losses[-1] > losses[0] / 10:
        sys.exit(f"the loss did not fall: {losses}")
    print(
        f"pytorch: {mode}: the loss fell from {losses[0]:.3f} to {losses[-1]:.3f} as in one"
        f" process, at {len(losses) / seconds:.1f} steps a second"
    )


def main(mode: str, rank: int, steps: int) -> None:
    torch.set_num_threads(1)
    if mode == "ddp":
        model, step = data_parallel(rank)
    else:
        model, step = parameter_server(rank, "ibv" if mode == "rpc" else "uv")
    started = time.monotonic()
    losses = train(model, step, steps) if mode == "ddp" or rank == 0 else []
    seconds = time.monotonic() - started
    if mode == "ddp":
        distributed.barrier()
    else:
        rpc.shutdown()
    if rank == 0:
        check(mode, losses, seconds)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
