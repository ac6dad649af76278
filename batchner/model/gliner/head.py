"""From the vectors of a window's types and words to the likeliest type of each span."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from batchner.model.batches import Batch
from batchner.model.hardware import Hardware, torch_kernels
from batchner.model.kernels.plain import Linear

# A token-level model has no limit of its own, and the cost grows with this one.
_MOST_WORDS_OF_TOKEN_LEVEL = 100
_SPANS = "span_rep_layer.span_rep_layer."


def take(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Removes the weights under `prefix`, so that those which nothing uses are left over."""
    names = [name for name in weights if name.startswith(prefix)]
    return {name.removeprefix(prefix): weights.pop(name).float() for name in names}


class Head(ABC):
    """Takes what it uses out of `weights`."""

    def __init__(self, weights: dict[str, Tensor], max_width: int, hardware: Hardware) -> None:
        self._weights, self._max_width = weights, max_width
        self._kernels = torch_kernels(hardware.device, hardware.dtype)
        self._lstm = _lstm(take(weights, "rnn.lstm."), hardware)

    @torch.inference_mode()
    def __call__(self, vectors: np.ndarray, batch: Batch, type_count: int) -> np.ndarray:
        """(words, widths, 2): for the span from each word, the highest logit and its type.

        Each sequence's wanted rows are its types, then its words.
        """
        counts = np.diff(np.searchsorted(batch.wanted, batch.offsets))
        rows = torch.from_numpy(vectors).to(self._kernels.device, self._kernels.dtype)
        windows = rows.split(counts.tolist())
        types = torch.stack([window[:type_count] for window in windows])
        packed = rnn.pack_sequence([window[type_count:] for window in windows], False)
        if self._lstm:
            packed, _ = self._lstm(packed)
        words, lengths = rnn.pad_packed_sequence(packed, batch_first=True)

        best = torch.zeros((*words.shape[:2], self._max_width, 2), device=words.device)
        for extra_words, logits in enumerate(self._logits(words, types)):
            best[:, : logits.shape[1], extra_words] = torch.stack(logits.max(-1), -1)
        words_left = lengths[:, None] - torch.arange(words.shape[1])
        best = best.cpu()[words_left > 0]
        best[..., 0][torch.arange(self._max_width) >= words_left[words_left > 0, None]] = -torch.inf
        return best.numpy()

    @abstractmethod
    def _logits(self, words: Tensor, types: Tensor) -> Iterator[Tensor]:
        """(windows, first words, types) for the spans of one word, of two, and so on."""

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        layer = take(self._weights, f"{name}.")
        if not layer:
            raise ValueError(f"It lacks {name}.")
        return layer["weight"].to(self._kernels.device), layer["bias"].to(self._kernels.device)

    def _linear(self, weight: Tensor, bias: Tensor | None = None) -> Linear:
        dtype = self._kernels.dtype
        narrow_bias = None if bias is None else bias.to(dtype)
        return self._kernels.product(weight.to(dtype).contiguous(), narrow_bias, gelu=False)

    def _mlp(self, name: str) -> Linear:
        up, down = (self._linear(*self._layer(f"{name}.{number}")) for number in (0, 3))
        return lambda x: down(up(x).relu_())


class MarkerHead(Head):
    """A span's vector is a layer over those of its first and last word, and meets each type's.

    That layer is linear in the two words, so each word's share of it is computed only once.
    """

    _JOINING_LAYER = "out_project"

    def __init__(self, weights: dict[str, Tensor], max_width: int, hardware: Hardware) -> None:
        super().__init__(weights, max_width, hardware)
        self._of_type = self._mlp("prompt_rep_layer")
        self._as_first = self._mlp(f"{_SPANS}project_start")
        self._as_last = self._mlp(f"{_SPANS}project_end")
        weight, bias = self._layer(_SPANS + self._JOINING_LAYER)
        for_first, for_last = weight.chunk(2, 1)
        self._share_of_first = self._linear(for_first, bias)
        self._share_of_last = self._linear(for_last)

    def _logits(self, words: Tensor, types: Tensor) -> Iterator[Tensor]:
        types = self._of_type(types).float()
        return (spans @ types.mT for spans in self._spans(words))

    def _spans(self, words: Tensor) -> Iterator[Tensor]:
        firsts = self._share_of_first(self._as_first(words).relu_()).float()
        lasts = self._share_of_last(self._as_last(words).relu_()).float()
        length = words.shape[1]
        for extra_words in range(min(self._max_width, length)):
            yield firsts[:, : length - extra_words] + lasts[:, extra_words:]


class MarkerV0Head(MarkerHead):
    """With a ReLU and a second layer, which is folded into the types, since they are the fewer."""

    _JOINING_LAYER = "out_project.0"

    def __init__(self, weights: dict[str, Tensor], max_width: int, hardware: Hardware) -> None:
        super().__init__(weights, max_width, hardware)
        weight, self._last_bias = self._layer(f"{_SPANS}out_project.3")
        self._fold = self._linear(weight.T)

    def _logits(self, words: Tensor, types: Tensor) -> Iterator[Tensor]:
        types = self._of_type(types)
        folded, biases = self._fold(types).float().mT, (types.float() @ self._last_bias)[:, None]
        return (spans.relu_() @ folded + biases for spans in self._spans(words))


class TokenLevelHead(Head):
    """Scores each word as the first, the last and a part of each type. A span has the least."""

    def __init__(self, weights: dict[str, Tensor], max_width: int, hardware: Hardware) -> None:
        super().__init__(weights, _MOST_WORDS_OF_TOKEN_LEVEL, hardware)
        self._of_word = self._linear(*self._layer("scorer.proj_token"))
        self._of_type = self._linear(*self._layer("scorer.proj_label"))
        weight, bias = self._layer("scorer.out_mlp.0")
        for_word, for_type, for_both = weight.chunk(3, 1)
        self._share_of_word = self._linear(for_word)
        self._share_of_type = self._linear(for_type, bias)
        self._share_of_both = self._linear(for_both)
        self._last_layer = self._layer("scorer.out_mlp.3")

    def _logits(self, words: Tensor, types: Tensor) -> Iterator[Tensor]:
        words_alone, words_paired = self._of_word(words).chunk(2, -1)
        words_share, by_type = self._share_of_word(words_alone).float(), []
        for each in self._of_type(types).split(1, dim=1):
            type_alone, type_paired = each.chunk(2, -1)
            hidden = words_share + self._share_of_both(words_paired * type_paired)
            hidden += self._share_of_type(type_alone)
            by_type.append(nn.functional.linear(hidden.relu_(), *self._last_layer))
        least, as_last, as_part = torch.stack(by_type, 2).unbind(-1)

        length = words.shape[1]
        for extra_words in range(min(self._max_width, length)):
            least = least[:, : length - extra_words].minimum(as_part[:, extra_words:])
            yield least.minimum(as_last[:, extra_words:])


def _lstm(weights: dict[str, Tensor], hardware: Hardware) -> nn.LSTM | None:
    if not weights:
        return None
    width = weights["weight_ih_l0"].shape[1]
    layers = sum(name.startswith("weight_ih") for name in weights) // 2
    lstm = nn.LSTM(width, width // 2, layers, bidirectional=True)
    lstm.load_state_dict(weights)
    return lstm.to(hardware.device, hardware.dtype).eval()


#: By the config's span_mode.
HEADS: dict[str, type[Head]] = {
    "markerV0": MarkerV0Head,
    "marker": MarkerHead,
    "token_level": TokenLevelHead,
}
