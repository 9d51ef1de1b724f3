"""Elementwise layers that all start from one 8-bit tensor, as one table. x·sigmoid(x) has one input."""

import math
from collections.abc import Collection, Sequence

from refops.arithmetics.kernel import Operands
from refops.arithmetics.kernels.table import every_code, look_up
from refops.arrays.adapter import Adapter, Arrays
from refops.arrays.pieces import in_pieces
from refops.network.graph import NamedTensor
from refops.network.stage import Stage
from refops.ops.core.pointwise import Pointwise

_MOST_LAYERS = 32  # in a table, so that tables which share layers cost no more than in proportion


class Lookup:
    """Stands in for the steps of some stages. Its table is made with the constants, so it serves any of those."""

    faults = ()

    def __init__(self, source: NamedTensor, members: Sequence[Stage]) -> None:
        self.source, self.members, self.size = source, members, source.info.size
        self.signature = (Lookup, source.info, members[-1].layer.outputs[0].info)

    def prepare(self, adapter: Adapter, constants: Operands, target: Adapter) -> Operands:
        codes = every_code(self.source.info.dtype).reshape(-1, *[1] * (self.source.info.ndim - 1))
        values = {self.source.name: adapter.from_host(codes)}
        for stage in self.members:
            prepared = stage.step.prepare(
                adapter, {key: constants[name] for key, name in stage.constants.items()}, adapter
            )
            operands = {key: values[name] for key, name in stage.operands.items()}
            (values[stage.targets[0]],) = stage.step.compute(adapter, prepared, operands)
        return {"table": adapter.xp.reshape(values[self.members[-1].targets[0]], (-1,))}

    def run(self, adapter: Adapter, prepared: Operands, operands: Operands, mapped: Collection[str] = ()) -> Arrays:
        x, table = operands["x"], prepared["table"]
        if math.prod(x.shape) <= adapter.piece:
            return (look_up(adapter, table, x),)
        codes = adapter.xp.reshape(x, (-1,))
        (y,) = in_pieces(adapter, lambda part: (look_up(adapter, table, codes[part]),), codes.shape[0], 1)
        return (adapter.xp.reshape(y, x.shape),)


def fused(stages: Sequence[Stage], outputs: Collection[str]) -> list[Stage]:
    """The stages that are still needed once each chain is a table."""
    chains: dict[str, Lookup] = {}
    for stage in stages:
        chain = _chain(stage, chains)
        if chain:
            chains[stage.targets[0]] = chain

    needed, kept = set(outputs), []
    for stage in reversed(stages):
        if not needed.isdisjoint(stage.targets):
            chain = chains.get(stage.targets[0])
            kept.append(_as_stage(chain) if chain and len(chain.members) > 1 else stage)
            needed.update(kept[-1].operands.values())
    return kept[::-1]


def _chain(stage: Stage, chains: dict[str, Lookup]) -> Lookup | None:
    """The stages that lead to this one from a single tensor, if it can end a table."""
    layer = stage.layer
    if not (isinstance(layer.op, Pointwise) and stage.step.is_elementwise):
        return None
    varying = [x for x in layer.inputs if x.name in stage.operands.values()]
    has_scalars = all(x.info.size == 1 for x in layer.inputs if x not in varying)
    if not has_scalars or not all(
        _has_bytes(x) and x.shape == layer.outputs[0].shape for x in (*varying, *layer.outputs)
    ):
        return None
    earlier = [chains.get(x.name) for x in varying]
    sources = {chain.source if chain else x for x, chain in zip(varying, earlier, strict=True)}
    members = {member.targets: member for chain in earlier if chain for member in chain.members}
    if len(sources) == 1 and len(members) < _MOST_LAYERS:
        return Lookup(sources.pop(), [*members.values(), stage])
    return Lookup(varying[0], [stage]) if len(set(varying)) == 1 else None


def _has_bytes(x: NamedTensor) -> bool:
    return x.encoding.storage in ("int8", "uint8") and x.encoding.axis is None


def _as_stage(chain: Lookup) -> Stage:
    last = chain.members[-1]
    constants = {name: name for stage in chain.members for name in stage.constants.values()}
    key = tuple(stage.key for stage in chain.members)
    return Stage(
        last.layer, chain, constants, {"x": chain.source.name}, ("x",) if last.mapped else (), last.targets, key
    )
