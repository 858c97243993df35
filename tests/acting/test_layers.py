import numpy as np
import pytest

from distrl.acting.layers import Network
from distrl.core import network
from distrl.core.normaliser import Normaliser
from distrl.core.snapshot import Head, Model


def make_network(layer, state=None, **weights):
    arrays = {f"y.{name}": np.float32(value) for name, value in weights.items()}
    run = Network(Model((layer,), arrays, Head("action"), None), {} if state is None else state)
    return lambda x: run({"x": np.float32(x)})


def test_dense_layer_norm_and_relu():
    dense = make_network(network.dense("y", "x", 2), weight=[[1, 2], [3, 4]], bias=[10, 20])
    assert dense([[1, -1]]).tolist() == [[8, 18]]
    layer_norm = make_network(network.layer_norm("y", "x"), weight=[2, 3], bias=[1, 1])
    assert layer_norm([[0, 4]])[0] == pytest.approx([-1, 4], abs=1e-4)
    assert layer_norm([[4, 4]]).tolist() == [[1, 1]]
    assert make_network(network.activation("y", "x"))([[-1, 2]]).tolist() == [[0, 2]]


def test_pixels_are_scaled_subsampled_and_channels_first():
    image = np.arange(36).reshape(1, 3, 6, 2)
    pixels = make_network(network.pixels("y", "x", "HWC", 10, 30, step=3))
    np.testing.assert_allclose(pixels(image), (np.array([[[[14, 20]], [[15, 21]]]]) - 10) / 20)


def test_convolution_equals_explicit_loops():
    rng = np.random.default_rng(0)
    image, weight, bias = rng.normal(size=(2, 3, 7, 9)), rng.normal(size=(4, 3, 3, 3)), rng.normal(size=4)
    expected = np.empty((2, 4, 3, 4))
    for row, channel, y, x in np.ndindex(expected.shape):
        patch = image[row, :, 2 * y : 2 * y + 3, 2 * x : 2 * x + 3]
        expected[row, channel, y, x] = (patch * weight[channel]).sum() + bias[channel]
    conv = make_network(network.conv("y", "x", 4, 3, 2), weight=weight, bias=bias)
    np.testing.assert_allclose(conv(image), expected, atol=1e-4)


def test_stack_is_oldest_first_and_repeats_an_episodes_first_frame():
    state = {}
    stack = make_network(network.stack("y", "x", 3), state)
    assert [stack([[x]])[0].tolist() for x in (1, 2, 3, 4)] == [[1, 1, 1], [1, 1, 2], [1, 2, 3], [2, 3, 4]]
    for array in state.values():
        array[:] = 0
    assert stack([[5]]).tolist() == [[5, 5, 5]]


def test_lstm_equals_its_equations():
    rng = np.random.default_rng(0)
    shapes = {"weight_ih_l0": (8, 3), "weight_hh_l0": (8, 2), "bias_ih_l0": 8, "bias_hh_l0": 8}
    weights = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    lstm, hidden, cell = make_network(network.lstm("y", "x", 2), **weights), np.zeros(2), np.zeros(2)
    input_weight, hidden_weight, *biases = weights.values()
    for x in rng.normal(size=(4, 3)):
        gates = (input_weight @ x + hidden_weight @ hidden + sum(biases)).reshape(4, 2)
        input_gate, forget_gate, _, output_gate = 1 / (1 + np.exp(-gates))
        cell = forget_gate * cell + input_gate * np.tanh(gates[2])
        hidden = output_gate * np.tanh(cell)
        np.testing.assert_allclose(lstm([x])[0], hidden, atol=1e-5)


def test_normaliser_scales_clips_and_appends_one_hot_codes():
    normaliser = Normaliser(np.float32([1, -1, 0]), np.float32([2, 1, 1]), 5.0, np.array([0, 3, 0]))
    vectors = np.float32([[2, 0, 9], [0, 1, -9]])
    assert normaliser(vectors).tolist() == [[2, 5, 0, 1, 0], [-2, -5, 0, 0, 1]]
