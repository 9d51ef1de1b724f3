"""`refops.compare`, which takes a dump as a device left it."""

from collections.abc import Mapping, Sequence
from typing import Any

from refops import comparison
from refops.arithmetics import ArithmeticLike
from refops.comparison.dump import Dump, State, sample_arrays
from refops.errors import expect
from refops.files import dumps
from refops.network import Network
from refops.storage import Tensor
from refops.writing import PathLike


def compare(
    network: Network,
    inputs: Sequence[Tensor],
    actual: Mapping[Any, Tensor] | PathLike,
    *,
    arithmetic: ArithmeticLike | None = None,
    state: State | None = None,
    strict: bool = False,
    by_layer: bool = False,
    names: Mapping[Any, Any] | PathLike | None = None,
    **options: Any,
) -> comparison.Comparison:
    """Compare the tensors that a device dumped with the network's own.

    `inputs` has one tensor for each input, all with a leading axis of samples or none.
    `actual` holds any of the tensors: a dict, or the path of a file or a folder.
    Its entries go by the tensors' names or indices, `by_layer` by the number in each, or through a table of `names`.
    If `strict`, every entry must be whole and used, and every output present.
    With `state="carry"` the samples are the frames of one recording; otherwise each starts from the initial state.
    Without an `arithmetic`, a folder that refops wrote is judged in its own.
    The tolerance is the arithmetic's promise, unless `steps` (for integers) or `rtol` and `atol` (for floats) give one.
    """
    dump = _dump(network, inputs, actual, strict=strict, by_layer=by_layer, names=names)
    if arithmetic is None and (manifest := dumps.manifest_of(actual)):
        arithmetic = manifest.arithmetic()
    return comparison.compare(network, inputs, dump, arithmetic=arithmetic, state=_state(actual, state), **options)


def identify(
    network: Network,
    inputs: Sequence[Tensor],
    actual: Mapping[Any, Tensor] | PathLike,
    *,
    state: State | None = None,
    **matching: Any,
) -> comparison.Identification:
    """Search for an arithmetic that reproduces a device's dump. It takes the dump and its options as `compare` does."""
    return comparison.identify(network, inputs, _dump(network, inputs, actual, **matching), state=_state(actual, state))


def _state(actual: Mapping[Any, Tensor] | PathLike, state: State | None) -> State:
    if state is None and (manifest := dumps.manifest_of(actual)):
        state = manifest.content.get("state")
    return "reset" if state is None else state


def _dump(network: Network, inputs: Sequence[Tensor], actual: Mapping[Any, Tensor] | PathLike, **matching: Any) -> Dump:
    expect(isinstance(network, Network), "network", type(network), "a Network")
    arrays, _ = sample_arrays(network, inputs)
    return dumps.read(network, actual, len(arrays[0]) if arrays else 1, **matching)
