"""The settings that define a policy's networks."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from combatrl.policies.plugin_registry import BUILTIN_NETWORKS, ENTITY_ATTENTION, ENTITY_NETWORKS
from combatrl.validation.errors import InputError
from combatrl.validation.settings import Count, Integer, Name, Settings, one_of

ACTIVATIONS = ("relu", "tanh")
MAX_LAYERS = 16
MAX_WIDTH = 4096
MAX_KERNEL = 64
MAX_WEIGHTS = 1 << 28
MAX_TABLE_VALUES = 100_000_000
LSTM_KEYS = ("lstm_cell_size", "max_seq_len")
_PLUGIN_KEYS = ("network_config", "vf_share_layers")
_IMPLIED_KEYS: dict[str, dict[str, Any]] = {
    "mlp": {"use_lstm": False, "use_gru": False, "conv_filters": []},
    "cnn": {},
    **{name: {} for name in ENTITY_NETWORKS},
    "lstm": {"use_lstm": True, "use_gru": False},
    "gru": {"use_lstm": False, "use_gru": True},
}
_MAX_DEFAULT_OUTPUT_PIXELS = 64

#: Rows, columns and channels.
ImageShape = tuple[int, int, int]
Width = Annotated[Count, Field(le=MAX_WIDTH)]


def _parse_square_size(size: Any) -> Any:
    """Also accept RLlib's notation for a square, such as `[8, 8]`."""
    if not isinstance(size, list | tuple):
        return size
    if len(size) != 2 or size[0] != size[1]:
        raise InputError(f"kernels and strides must be square; got {list(size)}.")
    return size[0]


_Size = Annotated[Count, Field(le=MAX_KERNEL)]
SquareSize = Annotated[_Size, BeforeValidator(_parse_square_size, _Size | tuple[_Size, _Size])]


class ConvFilter(NamedTuple):
    channels: Width
    kernel: SquareSize
    stride: SquareSize

    @property
    def padding(self) -> int:
        return max(0, self.kernel - self.stride + 1) // 2

    def compute_output_shape(self, shape: ImageShape) -> ImageShape:
        rows, columns = ((n + 2 * self.padding - self.kernel) // self.stride + 1 for n in shape[:2])
        if min(rows, columns) < 1:
            raise InputError(
                f"conv_filters: {list(self)} has no output for a {shape[0]} x {shape[1]} input."
            )
        return rows, columns, self.channels


class TableShape(Settings):
    """The size of a `LookupTable`."""

    row_count: Annotated[Integer, Field(ge=0, le=MAX_TABLE_VALUES)]
    #: The key is a hash of this many leading features.
    key_size: Count


class Architecture(Settings):
    """`model_config` in an experiment file.

    The actor and the critic have separate MLPs, and share the convolutional and recurrent layers.
    """

    #: The kind of network: `mlp`, `cnn`, `lstm`, `gru`, `deep_sets`, `entity_attention`, or the
    #: name of a plugin's network. The default is `cnn` for images, and otherwise `mlp`.
    network: Name | None = None
    #: The keyword arguments of the class that `network` names.
    network_config: dict[str, JsonValue] = Field({})
    #: Whether the critic shares the actor's instance of a plugin's network. Sharing halves the
    #: cost, but `vf_loss_coeff` may then need tuning.
    vf_share_layers: bool = False
    #: The width of each dense hidden layer. The actor and the critic each have such layers. After a
    #: plugin's network, the default is none.
    fcnet_hiddens: list[Width] = Field([64, 64], max_length=MAX_LAYERS)
    #: The activation function of the dense hidden layers.
    fcnet_activation: Annotated[str, one_of("activation", ACTIVATIONS)] = "relu"
    #: Whether a LayerNorm without learned parameters precedes each activation of the dense layers.
    #: It is on by default for `BatchedPQN`, which it keeps stable.
    fcnet_use_layernorm: bool = False
    #: The convolutional layers for image observations, each as `[channels, kernel, stride]`. The
    #: default suits the image's size. `[]` passes the image straight to the dense layers.
    conv_filters: Annotated[list[ConvFilter], Field(max_length=MAX_LAYERS)] | None = None
    #: Whether an LSTM gives the policy a memory, for envs that it observes only in part.
    use_lstm: bool = False
    #: Whether a GRU gives the policy a memory. It is an alternative to `use_lstm`.
    use_gru: bool = False
    #: The hidden size of the LSTM or the GRU.
    lstm_cell_size: Width = 64
    #: How many steps back the gradients of the LSTM or the GRU reach. The hidden state itself lasts
    #: the whole episode.
    max_seq_len: Count = 16
    #: With `deep_sets` or `entity_attention`, the width of each layer that embeds one unit.
    entity_hiddens: list[Width] = Field([32, 32], min_length=1, max_length=MAX_LAYERS)
    #: The number of heads of `entity_attention`. It must divide the last of `entity_hiddens`.
    attention_num_heads: Width = 4
    #: Whether team 1 sees and acts in a left-right reflection of the game, so that what a policy
    #: learns on one side also serves on the other. For combat and Battle.
    mirror_sides: bool = False
    #: Whether the outputs are Q-values instead of logits. The algorithm sets this, so leave it out.
    outputs_q_values: bool = False

    @property
    def plugin_network(self) -> str | None:
        return None if self.network in BUILTIN_NETWORKS else self.network

    @property
    def is_entity_network(self) -> bool:
        """Whether the weights fit any number of ally and enemy slots."""
        return self.network in ENTITY_NETWORKS

    @property
    def rnn_output_size(self) -> int:
        return self.lstm_cell_size if self.use_lstm or self.use_gru else 0

    def resolve_conv_filters(
        self, num_features: int, image_shape: ImageShape | None, pixels_per_cell: int | None
    ) -> Self:
        """Return a copy checked against the observations. An external env has no cells."""
        if self.plugin_network or self.is_entity_network:
            return self
        filters = self.conv_filters
        if image_shape is None:
            if filters or self.network:
                key = "conv_filters:" if filters else "network: cnn"
                raise InputError(f"{key} needs an image. Set `observation: planes` or rgb.")
        else:
            if filters is None:
                filters = _select_conv_filters(image_shape, pixels_per_cell)
            shape = image_shape
            for conv_filter in filters:
                shape = conv_filter.compute_output_shape(shape)
            num_features += math.prod(shape) - math.prod(image_shape)
        max_width = max([*self.fcnet_hiddens[:1], self.rnn_output_size])
        if (weight_count := num_features * max_width) > MAX_WEIGHTS:
            raise InputError(
                f"the first linear layer would have {weight_count:,} weights, and the limit is "
                f"{MAX_WEIGHTS:,}. Use a smaller view, or conv_filters with longer strides."
            )
        filters = filters or (image_shape and [])
        return self.model_copy(update={"conv_filters": filters, "network": None})

    def get_layer_settings(self) -> dict[str, Any]:
        """Return the settings that must be equal for two networks to exchange weights."""
        content = self.model_dump(mode="json", exclude={"max_seq_len"}, exclude_defaults=True)
        return content | {"fcnet_hiddens": self.fcnet_hiddens}

    @model_validator(mode="before")
    @classmethod
    def _apply_network_defaults(cls, content: Any) -> Any:
        if not (isinstance(content, Mapping) and isinstance(content.get("network"), str)):
            return content
        if (name := content["network"].strip().lower()) not in BUILTIN_NETWORKS:
            return {"fcnet_hiddens": [], **content}
        implied = _IMPLIED_KEYS[name]
        for key, value in implied.items():
            if content.get(key) and not value:
                raise InputError(f"{key}: {content[key]} contradicts `network: {name}`.")
        if name == "cnn" and content.get("conv_filters") == []:
            raise InputError("conv_filters: [] contradicts `network: cnn`.")
        return {**content, **implied, "network": None if implied else name}

    @model_validator(mode="after")
    def _check_inactive_keys(self) -> Self:
        if self.use_lstm and self.use_gru:
            raise InputError("use_gru: cannot be combined with use_lstm.")
        has_attention = self.network == ENTITY_ATTENTION
        if has_attention and self.entity_hiddens[-1] % self.attention_num_heads:
            raise InputError(
                f"attention_num_heads: must divide {self.entity_hiddens[-1]}, the last of "
                f"entity_hiddens; got {self.attention_num_heads}."
            )
        for keys, is_active, requirement in (
            (LSTM_KEYS, self.rnn_output_size, "without `use_lstm: true` or `use_gru: true`"),
            (_PLUGIN_KEYS, self.plugin_network, "unless `network` names a plugin's network"),
            (("conv_filters",), not self.plugin_network, "with a plugin's network"),
            (("conv_filters",), not self.is_entity_network, f"with `network: {self.network}`"),
            (("entity_hiddens",), self.is_entity_network, "without an entity network"),
            (("attention_num_heads",), has_attention, f"without `network: {ENTITY_ATTENTION}`"),
        ):
            for key in () if is_active else keys:
                if getattr(self, key) != type(self).model_fields[key].default:
                    raise InputError(f"{key}: has no effect {requirement}.")
        return self


def _select_conv_filters(shape: ImageShape, pixels_per_cell: int | None) -> list[ConvFilter]:
    """A gridworld's first kernel is one cell. Other images are halved until they are small."""
    if pixels_per_cell:
        return [ConvFilter(8, pixels_per_cell, pixels_per_cell), ConvFilter(16, 3, 2)]
    side = min(shape[:2])
    filters = [ConvFilter(16, *((8, 4) if side >= 64 else (4, 2) if side >= 24 else (3, 1)))]
    shape = filters[0].compute_output_shape(shape)
    while len(filters) == 1 or shape[0] * shape[1] > _MAX_DEFAULT_OUTPUT_PIXELS:
        filters.append(ConvFilter(32, 3, 2))
        shape = filters[-1].compute_output_shape(shape)
    return filters
