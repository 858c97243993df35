"""The layers of `distrl.acting.features`, in ONNX."""

import math
from collections.abc import Callable

import numpy as np

from distrl.acting.features import SIGMAS_PER_RADIUS, Fourier, Kernels, Tiles, features_of
from distrl.export.graph import Graph
from distrl.export.site import Site


def _gaussian(graph: Graph, distance: str) -> str:
    return graph("Exp", graph("Mul", graph("Mul", distance, distance), -0.5 * SIGMAS_PER_RADIUS**2))


_KERNELS: dict[str, Callable[[Graph, str], str]] = {
    "rbf": _gaussian,
    "gaussian": _gaussian,
    "epanechnikov": lambda graph, distance: graph("Sub", 1.0, graph("Mul", distance, distance)),
    "cosine": lambda graph, distance: graph("Cos", graph("Mul", distance, math.pi / 2)),
    "triangular": lambda graph, distance: graph("Sub", 1.0, distance),
}


def _tiles(graph: Graph, tiles: Tiles, positions: str, weight: np.ndarray) -> str:
    cells = graph("Floor", graph("Add", graph("Unsqueeze", positions, [1]), tiles.shifts))
    numbers = graph("ReduceSum", graph("Mul", graph.cast(cells, np.int64), tiles.strides), [2], keepdims=0)
    return graph("ReduceSum", graph("Gather", weight, graph("Add", numbers, tiles.starts)), [1], keepdims=0)


def _kernels(graph: Graph, kernels: Kernels, positions: str, weight: np.ndarray) -> str:
    widths = np.array(kernels.widths, np.float32)
    corners = graph("Floor", graph("Sub", positions, widths / 2 - 1))
    corners = graph.clip(corners, 0.0, kernels.last + 1 - widths)
    within = graph("Sub", positions, corners)
    values = None
    for entry, width in enumerate(kernels.widths):
        offsets = graph("Sub", graph.slice(within, entry, entry + 1), np.arange(width, dtype=np.float32))
        distances = graph("Div", graph("Abs", offsets), float(kernels.radius))
        bump = _KERNELS[kernels.kernel](graph, distances)
        if kernels.kernel != "rbf":
            bump = graph("Where", graph("Less", distances, 1.0), bump, 0.0)
        bump = graph.reshape(graph("Div", bump, graph("ReduceSum", bump, [1])), 1, -1)
        values = graph.reshape(graph("Mul", graph.reshape(values, -1, 1), bump), 1, -1) if values else bump
    if kernels.active == kernels.count:
        return graph("Flatten", graph("MatMul", values, weight))
    first = graph("ReduceSum", graph("Mul", graph.cast(corners, np.int64), kernels.strides), [1])
    rows = graph("Gather", weight, graph("Add", first, kernels.offsets))
    return graph("Flatten", graph("MatMul", values, rows))


def _fourier(graph: Graph, fourier: Fourier, positions: str, weight: np.ndarray) -> str:
    waves = graph("Cos", graph("MatMul", positions, fourier.frequencies))
    return graph("MatMul", waves, fourier.amplitudes[:, None] * weight)


_KINDS: dict[str, Callable[..., str]] = {"tiles": _tiles, "kernels": _kernels, "fourier": _fourier}


def _layer(site: Site, vector: str) -> str:
    graph = site.graph
    features = features_of(site.layer)
    positions = graph.clip(
        graph("Mul", graph("Sub", vector, features.low), features.scale), 0.0, features.last
    )
    return _KINDS[site.layer.op](graph, features, positions, site.weight("weight"))


OPS = dict.fromkeys(_KINDS, _layer)
