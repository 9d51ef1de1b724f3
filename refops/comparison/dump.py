"""What a device was given, and what it dumped."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from refops.arrays import backends
from refops.arrays.adapter import Array
from refops.errors import RefopsError, expect
from refops.network import Network
from refops.network import inputs as checked
from refops.storage import Tensor
from refops.storage.tensor import stored_values

State: TypeAlias = Literal["carry", "reset"]


def sample_arrays(network: Network, inputs: Sequence[Tensor]) -> tuple[list[Array], bool]:
    """The inputs with an axis of samples, and whether they came with one."""
    expect(isinstance(inputs, list | tuple), "inputs", f"a {type(inputs).__name__}", "a list: one for each input")
    arrays = checked.each_input(network.inputs, lambda x, tensor: backends.to_host(stored_values(tensor)), inputs)
    if not any(data.ndim == len(x.shape) + 1 for x, data in zip(network.inputs, arrays, strict=True)):
        return [backends.to_host(x)[None] for x in checked.stored_inputs(network.inputs, inputs)], False
    arrays = [backends.to_host(x) for x in checked.sample_arrays(network.inputs, inputs)]
    expect(len(arrays[0]), "the number of samples", 0, "1 or more")
    return arrays, True


def carries(network: Network, samples: int, state: State | None) -> bool:
    """Whether the samples are frames of one recording. Only the user knows, and a guess would give wrong outputs."""
    expect(state in (None, *get_args(State)), "state", repr(state), "'carry' or 'reset'")
    if state is None and samples > 1 and network.states:
        raise RefopsError(
            f"the model has state, and there are {samples} samples: "
            "give state='carry' if they are the frames of one recording, or state='reset' if each starts afresh"
        )
    return state == "carry" and bool(network.states)


@dataclass
class Dump:
    values: dict[str, Array] = field(default_factory=dict)
    """Whole tensors by name, as stored, with an axis of samples."""
    starts: dict[str, Array] = field(default_factory=dict)
    """Tensors of which there are only the first values: a row of them for each sample."""
    unmatched: tuple[str, ...] = ()
    """The entries that name no tensor."""
