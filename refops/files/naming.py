"""What a tensor may be called in a dump, and what refops calls it in the files that it writes."""

import collections
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from refops import text
from refops.errors import RefopsError, expect, refusal
from refops.files import reading
from refops.network import NamedTensor, Network
from refops.network.network import opened

_TAIL = 80  # characters of a tensor's name in a file's
_INDEX = re.compile(r"(?:tensor[ _-]?)?(\d{1,9})", re.IGNORECASE)
_LAYER = re.compile(r"layer[ _-]?(\d{1,9})(?:[_:](\d{1,9}))?", re.IGNORECASE)
_NUMBERED = re.compile(r"(\d{3,9})_(.*)")
_TYPE_OR_SHAPE = re.compile(r"(?:int|float|fp)(?:8|16|32|64)|(?<![a-z])[suif](?:8|16|32)\b|conv[123]d|\d++(?:x\d++)++")
_NO_OUTPUT = re.compile(r"(?<![a-z])(?:ifm|in|inputs?|weights?|wgt|filter|bias|acc|accumulators?)(?![a-z])")


def layer_numbers(network: Network) -> dict[str, int]:
    """For each computed tensor, its layer's number."""
    return {y.name: i for i, layer in enumerate(network.layers) for y in layer.outputs}


def file_stems(network: Network) -> dict[str, str]:
    """For each tensor that has values at run time, a safe name of its own that shows its layer and its index."""
    places = {x.name: f"input{slot}" for slot, x in enumerate(network.inputs)}
    for number, layer in enumerate(network.layers):
        for slot, y in enumerate(layer.outputs):
            places[y.name] = f"layer{number:03}_{slot}" if len(layer.outputs) > 1 else f"layer{number:03}"
    for slot, y in enumerate(network.outputs):
        places.setdefault(y.name, f"output{slot}")
    stems = {}
    for name, place in places.items():
        index = network.tensors[name].index
        stems[name] = f"{place}_tensor{'' if index is None else index}_{_tail(name)}"
    return stems


def archive_keys(network: Network) -> dict[str, str]:
    """For each tensor, its own key in an .npz: its name, where that is safe."""
    keys, taken = {}, set(network.tensors)
    for position, (name, x) in enumerate(network.tensors.items()):
        key = name
        shadows = name.endswith(".npy") and name.removesuffix(".npy") in network.tensors  # in numpy.load
        if shadows or not _is_safe_key(name):
            if x.index is not None:
                key = str(x.index)
            else:  # PyTorch's exporter starts names with a slash
                key = name.lstrip("/") if _is_safe_key(name.lstrip("/")) else f"unnamed_{position}"
            while key in taken:
                key = f"tensor_{key}"
            taken.add(key)
        keys[name] = key
    return keys


def _is_safe_key(name: str) -> bool:
    """A zip entry's name is short, ends at a NUL, and is a path to whatever unpacks it."""
    return len(name) < 10_000 and name.isprintable() and "\\" not in name and not {"", ".."} & set(name.split("/"))


def _tail(name: str) -> str:
    return text.as_file_name(name)[-_TAIL:]


def without_suffix(file: str) -> str:
    suffix = PurePosixPath(file).suffix
    return file.removesuffix(suffix) if suffix.lower() in reading.SUFFIXES else file


def read_table(path: Path) -> dict[str, Any]:
    """A JSON object, or lines of two columns: the device's name for an entry, and its tensor."""
    content = reading.read_text(path)
    with reading.refusing(path):
        if content.lstrip().startswith("{"):
            return dict(json.loads(content))
    table: dict[str, Any] = {}
    for line in map(str.strip, content.splitlines()):
        # Only the first separator counts, as tensors' names have semicolons and colons of their own.
        row = re.fullmatch(r'("[^"]*+"|[^,;\t=]+?)(?:[,;\t=]|->|: )[ \t]*+("[^"]*+"|[^,\t]*+).*', line)
        cells = row.groups() if row else line.split(maxsplit=1)
        if len(cells) == 2 and not line.startswith("#"):
            entry, tensor = (cell.strip(' \t;"') for cell in cells)
            if entry and tensor:
                expect(table.setdefault(entry, tensor) == tensor, f"the number of rows for {entry!r} in {path}", 2, 1)
    expect(table, str(path), "without rows", "lines such as 'ofm_a, conv2'")
    return table


class Names:
    """Finds the tensor that a dump's entry stands for."""

    def __init__(self, network: Network, table: Mapping[Any, Any] | None = None, *, by_layer: bool = False) -> None:
        self.network, self.by_layer = network, by_layer
        self.table = {without_suffix(str(entry)): tensor for entry, tensor in (table or {}).items()}
        self._layers, self._aliases = layer_numbers(network), opened(network)[0].aliases
        self._running = [*network.inputs, *(network.tensors[name] for name in self._layers)]
        self._stems = {stem: network.tensors[name] for name, stem in file_stems(network).items()}
        self._indices = {x.index: x for x in network.tensors.values() if x.index is not None}
        self._slots = {f"in{slot}": x for slot, x in enumerate(network.inputs)}
        self._slots |= {f"out{slot}": y for slot, y in enumerate(network.outputs)}
        self._live = {x.name for x in (*self._running, *network.outputs)}
        self._in_files, self._tails = collections.defaultdict(list), collections.defaultdict(list)
        for x in network.tensors.values():
            self._in_files[text.as_file_name(x.name)].append(x)
            self._tails[_tail(x.name)].append(x)

    def is_live(self, x: NamedTensor) -> bool:
        """Whether there is anything to compare: it is no constant, or else it is an output."""
        return x.name in self._live

    def match(self, keys: Collection[Any]) -> dict[Any, NamedTensor | None]:
        """The tensor for each of a dump's keys."""
        if not self.table and self._layers.keys() <= set(keys) <= self.network.tensors.keys():
            return {key: self.network.tensors[key] for key in keys}  # a whole trace goes by names, even numeric ones
        return {key: self.find(key) for key in keys}

    def find(self, key: Any) -> NamedTensor | None:
        entry = without_suffix(str(key))
        if entry not in self.table:
            return self._one(key, self._by_layer(key) if self.by_layer else self._meanings(key))
        found = self._one(self.table[entry], self._meanings(self.table[entry]))
        expect(found, f"the tensor that the table gives for {key!r}", repr(self.table[entry]), "one of the model's")
        return found

    def _one(self, key: Any, meanings: list[NamedTensor]) -> NamedTensor | None:
        live = list({x.name: x for x in meanings if self.is_live(x)}.values())
        if len(live) > 1:
            either = " or ".join(f"{text.shortened(x.name)!r} (call it {self._plainly(x)})" for x in live[:3])
            raise RefopsError(f"{key!r} is ambiguous: it may be {either}")
        return next(iter(live or meanings), None)

    def _plainly(self, x: NamedTensor) -> str:
        if x.index is not None:
            return f"tensor_{x.index}"
        return next(stem for stem, y in self._stems.items() if y is x)

    def _meanings(self, key: Any) -> list[NamedTensor]:
        if not isinstance(key, str):
            return [self._indices[key]] if key in self._indices else []
        if key in self._stems:
            return [self._stems[key]]
        name = self._aliases.get(key, key)
        found = [self.network.tensors[name]] if name in self.network.tensors else []
        if (index := _INDEX.fullmatch(key)) and int(index[1]) in self._indices:
            found.append(self._indices[int(index[1])])
        if found:
            return found
        if f"/{key}" in self.network.tensors:  # no path within a folder or an archive starts with a slash
            return [self.network.tensors[f"/{key}"]]
        if key in self._in_files:
            return self._in_files[key]
        if layer := _LAYER.fullmatch(key):
            return self._outputs(int(layer[1]), layer[2])
        if key in self._slots:
            return [self._slots[key]]
        if numbered := _NUMBERED.fullmatch(key):  # the files of refops 0.1.0 start with their position
            position, found = int(numbered[1]), self._tails.get(numbered[2], [])
            return [x for x in self._running[position : position + 1] if x in found] or found
        return []

    def _by_layer(self, key: Any) -> list[NamedTensor]:
        name = str(key)
        if name in self._stems or name.lower().startswith("tensor") or name in self._slots:
            return self._meanings(name)
        if name in self.network.tensors and not name.isdecimal() and not _LAYER.fullmatch(name):
            return [self.network.tensors[name]]
        name = name.rpartition("/")[2].lower()
        if _NO_OUTPUT.search(name):
            return []
        if layer := _LAYER.search(_TYPE_OR_SHAPE.sub("", name)):
            return self._outputs(int(layer[1]), layer[2])
        numbers = re.findall(r"\d{1,9}", _TYPE_OR_SHAPE.sub("", name))
        if len(numbers) > 1:
            raise refusal(f"the layer's number in {key!r}", " or ".join(numbers[:4]), "one: give a table as names=")
        return self._outputs(int(numbers[0]), None) if numbers else self._meanings(key)

    def _outputs(self, number: int, slot: str | None) -> list[NamedTensor]:
        outputs = [y for layer in self.network.layers[number : number + 1] for y in layer.outputs]
        return outputs if slot is None else outputs[int(slot) : int(slot) + 1]
