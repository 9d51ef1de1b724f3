"""Networks: immutable graphs of operators, and how they are built and run."""

from refops.network.builder import NetworkBuilder
from refops.network.control import Composite, If, While
from refops.network.graph import Layer, NamedTensor
from refops.network.network import Network
from refops.network.runner import Runner
from refops.network.signature import Signature
from refops.network.stream import Stream

__all__ = [
    "Composite",
    "If",
    "Layer",
    "NamedTensor",
    "Network",
    "NetworkBuilder",
    "Runner",
    "Signature",
    "Stream",
    "While",
]
