"""Compiles the CUDA online loop of each agent for one architecture. It needs no GPU.

python -m experiments.compile_cuda     # about a minute; needs the extra `cuda`
"""

import argparse
from types import SimpleNamespace
from unittest import mock

import torch
from numba import cuda
from numba.cuda.typing.typeof import typeof

from torchup.online import AGENTS
from torchup.online.compiled import cpu, gpu
from torchup.online.gpu_check import trial_session

ONE_OF_EACH_LOOP = ("auto", "full", "duipi", "duipi-qm", "r-max")


def ptx(agent: str, capability: tuple[int, int]) -> str:
    """The kernel as PTX, compiled for the arguments that a run on the CPU would hand to it."""
    with mock.patch.object(cpu, "run_trials") as launch:
        trial_session(AGENTS[agent], torch.device("cpu"), compiled=True).advance(1)
    trial, constants, tables, task, _ = launch.call_args.args
    types = tuple(map(typeof, gpu.kernel_arguments(constants, tables, task)))
    # numba asks the device for its architecture whenever it meets an inner function.
    device = SimpleNamespace(compute_capability=capability)
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        source = gpu.kernel(trial, constants.kind).py_func
        return cuda.compile_ptx(source, types, cc=capability)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sm", type=int, default=90, help="90 is an H100's architecture")
    parser.add_argument("--agents", nargs="+", choices=ONE_OF_EACH_LOOP, default=ONE_OF_EACH_LOOP)
    args = parser.parse_args()
    for agent in args.agents:
        code = ptx(agent, divmod(args.sm, 10))
        print(f"{agent}: {len(code):,} characters of PTX for sm_{args.sm}", flush=True)


if __name__ == "__main__":
    main()
