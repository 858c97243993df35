"""The CPU's kernels give what torch gives, on any shape and layout."""

import math
import random

import pytest
import torch
from torch.nn import functional

from distrl.agents.deep.optimisers import Adam
from distrl.agents.deep.targets import PolyakUpdater
from distrl.capture.cpu import lowering
from distrl.capture.cpu.tape import Tape

aten = torch.ops.aten
SIDES = [1, 2, 3, 4, 7, 8, 16, 17, 31, 64, 65, 80, 130]


def operand(chance, *shape):
    """Dense, transposed, broadcast, or some of a larger tensor's values."""
    layout = chance.choice(["dense", "dense", "transposed", "part", "spaced", "broadcast"])
    if layout == "transposed":
        return torch.randn(shape[::-1]).t()
    if layout == "part":
        return torch.randn(*shape[:-1], shape[-1] + 5)[..., 2:-3]
    if layout == "spaced":
        return torch.randn(*shape[:-1], 2 * shape[-1])[..., ::2]
    if layout == "broadcast":
        return torch.randn([chance.choice([1, side]) for side in shape]).expand(shape)
    return torch.randn(shape)


def replays_as_torch(function, inputs, tolerance=1e-5):
    """The inputs change after the recording, so a result that was frozen or overwritten would show."""
    tape = Tape(lambda: dict(enumerate(function(*inputs))))
    for _ in range(3):
        for found, expected in zip(tape().values(), function(*inputs), strict=True):
            torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
        for tensor in inputs:
            memory = torch.empty(0).set_(tensor.untyped_storage())
            memory.copy_(memory.roll(1))
    return tape


def formulas(a, b, c):
    return [
        a.sub(b, alpha=0.3) / (2 + c * c),
        torch.addcmul(a, b, c) - torch.addcmul(a, b, c, value=0.5),
        torch.minimum(a, b).clamp(-1, 0.5) + c.clamp(max=0) + (-c).clamp(min=0.1),
        a.relu() + b.tanh() + c.exp() + functional.softplus(a),
        (a * a + 1).sqrt().reciprocal(),
        aten.threshold_backward(a, b, 0) + aten.tanh_backward(a, b) + aten.softplus_backward(a, b, 1, 20),
        torch.cat([a, b[..., :0], c], dim=-1) * 2,
        torch.stack([a, b]) + 1,
        torch.where(a > b, a * c, b) + c,
        torch.where((a >= -0.5).logical_and_(a <= 1), b, c.sign()),
        (a * 2).masked_fill_(a.clamp(-1, 1) == a, 7),
        (a < b) * c + (a < a),
    ]


@pytest.mark.parametrize("seed", range(40))
def test_formulas(seed):
    chance = random.Random(torch.manual_seed(seed).initial_seed())
    shape = chance.choices(SIDES, k=chance.choice([1, 2, 2]))
    replays_as_torch(formulas, [operand(chance, *shape) for _ in range(3)])


@pytest.mark.parametrize("seed", range(80))
def test_products_and_sums(seed):
    chance = random.Random(torch.manual_seed(seed).initial_seed())
    rows, depth, columns = chance.choice(SIDES), chance.choice([*SIDES, 1100]), chance.choice(SIDES)
    inputs = [operand(chance, rows, depth), operand(chance, depth, columns), operand(chance, columns)]

    def function(a, b, c):
        sums = [a.sum(0), a.sum(1), a.sum(-1, keepdim=True), a.mean(), b.sum(), torch.linalg.vector_norm(b)]
        return [a @ b, torch.addmm(c, a, b) + 1, torch.addmm(c, a, b, alpha=2), *sums]

    replays_as_torch(function, inputs, tolerance=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_activations_after_products(seed):
    chance = random.Random(torch.manual_seed(seed).initial_seed())
    rows, depth, columns = chance.choices(SIDES, k=3)

    def function(a, b, gate):
        kept, early, later_gate = a @ b, a @ b, gate * 2
        slopes = [aten.threshold_backward(x, y, 0) for x, y in ((a @ b, gate), (early, later_gate))]
        return [(a @ b).relu(), (a @ b).t().relu(), (a @ b)[1:].relu(), kept.relu() + kept, *slopes]

    shapes = [(rows, depth), (depth, columns), (rows, columns)]
    replays_as_torch(function, [operand(chance, *shape) for shape in shapes], tolerance=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_layer_norm_and_its_gradients(seed):
    chance = random.Random(torch.manual_seed(seed).initial_seed())
    rows, columns = chance.choice(SIDES), chance.choice(SIDES[3:])

    def function(x, weight, bias, pull):
        inputs = [tensor.detach().requires_grad_() for tensor in (x, weight, bias)]
        y = functional.layer_norm(inputs[0], [columns], *inputs[1:])
        return [y.detach(), *torch.autograd.grad((y * pull).sum(), inputs)]

    shapes = [(rows, columns), (columns,), (columns,), (rows, columns)]
    replays_as_torch(function, [torch.randn(shape) + 3 for shape in shapes], tolerance=1e-3)


def test_curves_are_precise_over_their_whole_range_and_keep_nan():
    sizes = torch.logspace(-8, math.log10(80), 2000)
    x = torch.cat([sizes, -sizes, torch.tensor([0, 1e30, -1e30, math.inf, -math.inf, math.nan])])
    curves = [torch.exp, torch.tanh, functional.softplus, torch.relu, lambda x: x.clamp(-1, 1)]
    for curve in curves:
        found = Tape(lambda curve=curve: {"y": curve(x)})()["y"]
        torch.testing.assert_close(found, curve(x.double()).float(), rtol=1e-6, atol=0, equal_nan=True)


def test_changes_in_place_stay_within_their_tensors():
    def changed(wrap):
        torch.manual_seed(0)
        memory = torch.randn(300)
        weights, other = memory[10:87].requires_grad_(), torch.randn(77)
        target, online = (torch.nn.ParameterList([part]) for part in (memory[100:133], memory[200:233]))
        adam = Adam([weights], 0.01, max_norm=0.5)
        updater = PolyakUpdater([(target, online)])

        def step():
            adam.minimise((weights * weights * other).sum())
            updater.update_targets(0.25)
            return {}

        run = wrap(step)
        for _ in range(20):
            run()
        return memory

    torch.testing.assert_close(changed(Tape), changed(lambda step: step))


def test_other_types_are_left_to_torch():
    counts, precise = torch.arange(6), torch.randn(4, 4, dtype=torch.float64)
    tape = Tape(lambda: {"counts": counts.add_(1) * 2, "precise": (precise @ precise).tanh()})
    tape()
    assert tape()["counts"].tolist() == [4, 6, 8, 10, 12, 14]
    assert torch.equal(tape()["precise"], (precise @ precise).tanh())


@pytest.mark.skipif(not lowering.HAS_FAST_KERNELS, reason="torch runs every op on this processor")
def test_a_network_trains_alike_on_any_number_of_threads():
    def trained(threads):
        torch.manual_seed(0)
        torch.set_num_threads(threads)
        layers = [torch.nn.Linear(5, 200), torch.nn.ReLU(), torch.nn.Linear(200, 131), torch.nn.Tanh()]
        network, x = torch.nn.Sequential(*layers), torch.randn(101, 5)
        adam = Adam(network.parameters(), 0.01)
        tape = Tape(lambda: adam.minimise(network(x).sum()) or {})
        for _ in range(5):
            tape()
        return network.state_dict()

    before = torch.get_num_threads()
    try:
        torch.testing.assert_close(trained(2), trained(1), rtol=0, atol=0)
    finally:
        torch.set_num_threads(before)
