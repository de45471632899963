import numpy as np
import pytest
import torch
from torch import nn

from combatrl import InputError
from combatrl.policies.networks import convolution
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.architecture import Architecture, ConvFilter
from combatrl.policies.networks.convolution import ConvEncoder
from combatrl.policies.tensor_layout import export_arrays, load_arrays


def test_a_stored_filter_sums_its_patch_with_channels_last():
    network = ActorNetwork(16, 2, Architecture(conv_filters=[[1, 2, 2]]), (2, 4, 2))
    filters = {
        "filters.0.weight": np.float32([1, 2, 4, 8, 16, 32, 64, 128]).reshape(1, 2, 2, 2),
        "filters.0.bias": np.float32([-2]),
    }
    load_arrays(network, export_arrays(network) | filters)
    image = torch.zeros(2, 4, 2, dtype=torch.uint8)
    image[0, 1, 0] = image[1, 0, 1] = image[0, 2, 0] = 255
    assert network.encode(image.view(1, -1))[0].tolist() == pytest.approx([4 + 32 - 2, 0])


def test_chunked_convolutions_equal_plain_layers_in_outputs_and_gradients(monkeypatch):
    monkeypatch.setattr(convolution, "_CHUNK_SIZE", 4 * 22 * 18 * 3)
    torch.manual_seed(0)
    encoder = ConvEncoder((22, 18, 3), [ConvFilter(4, 2, 2), ConvFilter(5, 3, 2)])
    layers = nn.ModuleList([nn.Conv2d(3, 4, 2, 2), nn.Conv2d(4, 5, 3, 2, padding=1)])
    encoder.layers.load_state_dict(layers.state_dict())
    reference = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU())
    images = torch.randint(256, (10, 22, 18, 3), dtype=torch.uint8)
    expected = reference(images.permute(0, 3, 1, 2) / 255).permute(0, 2, 3, 1).flatten(1)
    assert expected.shape[1] == encoder.output_size == 6 * 5 * 5
    torch.testing.assert_close(encoder(images.flatten(1) / 255), expected)
    actual = encoder(images.flatten(1))
    torch.testing.assert_close(actual, expected)
    (actual.square().sum() + expected.square().sum()).backward()
    torch.testing.assert_close(encoder.layers[0].weight.grad, layers[0].weight.grad)


def test_a_stored_lstm_equals_torchs_and_resets_its_hidden_state():
    torch.manual_seed(0)
    network, reference = (
        ActorNetwork(7, 2, Architecture(use_lstm=True, lstm_cell_size=3)),
        nn.LSTM(3, 3),
    )
    stored = {
        name: 0.5 * torch.randn(array.shape) for name, array in export_arrays(network).items()
    }
    load_arrays(network, {name: tensor.numpy() for name, tensor in stored.items()})
    # torch has the candidate before the output gate.
    order = [*range(6), 9, 10, 11, 6, 7, 8]
    reference.load_state_dict(
        {
            "weight_ih_l0": stored["lstm.input.weight"].T[order],
            "weight_hh_l0": stored["lstm.output.weight"].T[order],
            "bias_ih_l0": stored["lstm.bias"][order],
            "bias_hh_l0": torch.zeros(12),
        }
    )
    features, hidden_state = torch.randn(6, 2, 7), torch.randn(2, 6)
    projected = (features @ stored["lstm.narrowing.weight"] + stored["lstm.narrowing.bias"]).relu()
    resets = np.zeros((6, 2), bool)
    resets[4, 1] = True
    outputs, final_state = network.lstm(features, hidden_state, resets)
    expected, expected_state = reference(projected, hidden_state[None].split(3, 2))
    torch.testing.assert_close(outputs[:4], expected[:4])
    torch.testing.assert_close(outputs[:, 0], expected[:, 0])
    torch.testing.assert_close(final_state[0], torch.cat(expected_state, 2)[0, 0])
    torch.testing.assert_close(outputs[4:, 1], reference(projected[4:, 1])[0])
    torch.testing.assert_close(export_arrays(network), {k: v.numpy() for k, v in stored.items()})


def test_images_get_default_conv_filters():
    def resolve_filters(image, **keys):
        return Architecture.parse(keys).resolve_conv_filters(2000, image, 2).conv_filters

    assert resolve_filters((22, 22, 3)) == [(8, 2, 2), (16, 3, 2)]
    assert resolve_filters((22, 22, 3), conv_filters=[[8, [4, 4], 2]]) == [(8, 4, 2)]
    assert resolve_filters((22, 22, 3), conv_filters=[]) == []
    assert resolve_filters(None) is None
    assert resolve_filters((22, 22, 3), network="cnn") == resolve_filters((22, 22, 3))
    assert resolve_filters((22, 22, 3), network="MLP") == []


@pytest.mark.parametrize(
    ("image", "output_size"),
    [((84, 84, 4), 6 * 6 * 32), ((210, 160, 1), 7 * 5 * 32), ((8, 8, 3), 4 * 4 * 32)],
)
def test_default_filters_shrink_an_external_image(image, output_size):
    size = int(np.prod(image))
    architecture = Architecture().resolve_conv_filters(size, image, None)
    assert ActorNetwork(size, 2, architecture, image).encoded_size == output_size


@pytest.mark.parametrize(
    ("keys", "image", "message"),
    [
        ({"conv_filters": [[8, 3, 1]]}, None, "needs an image"),
        ({"conv_filters": [[8, 8, 8], [8, 2, 2]]}, (11, 11, 3), "no output for a 1 x 1"),
        ({"conv_filters": [[8, [3, 4], 1]]}, (11, 11, 3), "square"),
        ({"conv_filters": [[8, 3]]}, (11, 11, 3), "conv_filters"),
        ({"conv_filters": [[4096, 1, 1]]}, (99, 99, 3), "the limit is"),
        ({"lstm_cell_size": 32}, None, "lstm_cell_size: has no effect without"),
    ],
)
def test_an_invalid_architecture_is_rejected(keys, image, message):
    with pytest.raises(InputError, match=message):
        Architecture.parse(keys).resolve_conv_filters(30000, image, 1)


def test_a_small_custom_network_acts_on_one_thread(monkeypatch):
    network, threads = ActorNetwork(4, 2, Architecture(use_lstm=True)), []
    network.mlp.layers.append(torch.nn.Identity())
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    rows = np.zeros((1000, 4), np.float32), np.ones((1000, 2), np.int8)
    network.compute_distribution(*rows, np.zeros((1000, network.memory_size), np.float32))
    assert threads == [1, torch.get_num_threads()]
