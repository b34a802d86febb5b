"""Random networks, from stock layers and the idioms that people write around them."""

import math
import random

import torch
import torch.nn.functional as F  # noqa: N812
from torch import nn
from torch.utils.checkpoint import checkpoint


class Apply(nn.Module):
    """A function of the input and of some modules or parameters."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ParameterList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def vector(size):
    return nn.Parameter(torch.randn(size))


class Tracking(nn.Module):
    """Keeps a running mean and a count in buffers."""

    def __init__(self, size):
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        if self.training:
            with torch.no_grad():
                self.mean.mul_(0.9).add_(x.reshape(-1, x.shape[-1]).mean(0), alpha=0.1)
                self.calls += 1
        return x - self.mean + (self.calls % 3) / 10


def overwritten(x):
    y = x.clone()
    y[..., 0] = x[..., -1] * 2
    y[..., ::2] += 1
    y[0].mul_(0.5)
    return y


def masked_mean(x):
    present = x[..., :1] > 0
    return (x * present).sum(1) / present.sum(1).clamp(min=1)


def attend(x):
    causal = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
    return (x @ x.mT / 3).masked_fill(causal, -torch.inf).softmax(-1) @ x


def positions(x):
    return x + torch.sin(torch.arange(x.shape[-1]) / 3.0) + torch.linspace(0, 1, x.shape[-1])


def autocast(x, layer):
    with torch.autocast("cpu", torch.bfloat16):
        return layer(x).to(x.dtype)


ACTIVATIONS = (
    *(nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU, nn.ELU, nn.SELU, nn.Mish, nn.LeakyReLU),
    *(nn.Softplus, nn.Softsign, nn.Hardtanh, nn.Hardswish, nn.ReLU6, nn.PReLU, nn.LogSigmoid),
    *(nn.Tanhshrink, nn.CELU, nn.Hardsigmoid, nn.RReLU, nn.AlphaDropout, nn.Dropout),
)
IDIOMS = (
    *(overwritten, positions, torch.abs, torch.sin, torch.erf, torch.atan, torch.square),
    lambda x: (x * 2).relu_(),
    lambda x: x.sign() * x.abs().log1p(),
    lambda x: (x.abs() + 0.5) ** 1.5 - 2 ** x.tanh() + (x.square() + 1).rsqrt(),
    lambda x: x.clamp(-0.7, 0.9) + x.clamp(min=x.mean()),
    lambda x: torch.where(x > 0.1, x, 0.3 * x) + (x < 0) * x - (~(x > 1)).float(),
    lambda x: x + (x.round() - x).detach() + x.floor() / 7,
    lambda x: x + (x * 3).long() // 2 + (x * 5).int() % 3 + (x * 9).to(torch.int8) / 4,
    lambda x: x + (x * 9).long() // ((x * 4).long().abs() + 1),
    lambda x: x + torch.div((x * 9).long(), 2, rounding_mode="trunc") + (x * 20).byte() / 255,
    lambda x: x + ((x * 9).long() & 3) + ((x > 0) | (x < -1)) + ((x > 0) ^ (x > 1)),
    lambda x: x.double().exp().clamp(max=5).to(x.dtype) * torch.tensor(0.3, dtype=torch.float64),
    lambda x: x + torch.tensor([0.1 * n for n in range(x.shape[-1])]),
    lambda x: x + 0.1 * torch.randn_like(x) * (torch.rand(x.shape) < 0.5),
    lambda x: torch.distributions.Normal(x, x.sigmoid() + 0.1).rsample(),
    lambda x: torch.nan_to_num(x / x.relu(), posinf=1, neginf=-1).detach() + x,
    lambda x: x * F.one_hot(x.argmax(-1), x.shape[-1]) + x,
    lambda x: x.gather(-1, x.argmin(-1, keepdim=True)) + x,
    lambda x: x.scatter(-1, x.argmax(-1, keepdim=True), 0.5),
    lambda x: x[..., torch.arange(x.shape[-1] - 1, -1, -1)] + x[[0] * len(x)],
    lambda x: F.pad(x, (1, 2), value=0.5)[..., 1:],
    lambda x: F.normalize(x, dim=-1) + x.norm(dim=-1, keepdim=True),
    lambda x: torch.stack([x, x.flip(-1)], -1).flatten(-2)[..., :9],
    lambda x: torch.einsum("...i,...j->...ij", x, x.tanh()).mean(-1),
    lambda x: torch.maximum(x, x.roll(1, -1)).lerp(x, x.sigmoid()),
    lambda x: x.repeat_interleave(2, -1)[..., 1::3] if x.shape[-1] > 1 else x,
    lambda x: x + F.mse_loss(x, x.detach().tanh()) + F.smooth_l1_loss(x, x.detach() / 3),
    lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    # These cannot be replayed, so the engine must refuse them.
    lambda x: random.choice([x, x, x, -x]) if x.shape[-1] == 3 else x,
    lambda x: torch.tensor([*x.flatten()]).view(x.shape) + x if x.shape[-1] == 2 else x,
)
ALONG_A_DIM = (
    *(torch.softmax, torch.log_softmax, torch.cumsum),
    lambda x, d: x - x.mean(d, keepdim=True) + x.sum(d).unsqueeze(d) / 9,
    lambda x, d: x / (x.var(d, correction=0, keepdim=True) + 0.1).sqrt(),
    lambda x, d: x - x.amax(d, keepdim=True) + x.min(d, keepdim=True).values,
    lambda x, d: x - x.logsumexp(d, keepdim=True),
    lambda x, d: x.sort(d).values + x.topk(1, d).values,
    lambda x, d: x.sigmoid().cumprod(d),
    lambda x, d: x * (x > 0).any(d, keepdim=True) + (x > 0).sum(d, keepdim=True) / 5,
    lambda x, d: torch.cat(x.chunk(2, d)[::-1], d),
    lambda x, d: torch.stack(x.unbind(d), d) + x.select(d, -1).unsqueeze(d),
)


def for_any_rank(rng, x):
    size, width, dim = x.shape[-1], rng.choice([1, 2, 3, 8, 9, 17]), rng.randrange(x.dim())
    along = rng.choice(ALONG_A_DIM)
    return [
        *[lambda: rng.choice(ACTIVATIONS)()] * 3,
        *[lambda: Apply(rng.choice(IDIOMS))] * 6,
        *[lambda: Apply(lambda x: along(x, dim))] * 3,
        lambda: nn.Linear(size, width, bias=rng.random() < 0.7),
        lambda: nn.Linear(size, width).requires_grad_(False),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(size, width)),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(size, width)),
        lambda: nn.LayerNorm(size, elementwise_affine=rng.random() < 0.7, eps=1e-2),
        lambda: nn.LayerNorm(x.shape[1:], eps=1e-2),
        lambda: nn.RMSNorm(size, eps=1e-2),
        lambda: Tracking(size),
        lambda: Apply(lambda x, a, b: x * a + b.exp(), vector(size), vector(1)),
        lambda: Apply(lambda x, tied: x + tied(tied(x).tanh()), nn.Linear(size, size)),
        lambda: Apply(lambda x, gate: F.glu(gate(x)), nn.Linear(size, 2 * width)),
        lambda: Apply(autocast, nn.Linear(size, width)),
        # Not RReLU, with which torch's own checkpoint reads memory that was never written.
        lambda: Apply(
            lambda x, inner: checkpoint(inner, x, use_reentrant=False),
            nn.Sequential(nn.Linear(size, width), rng.choice([nn.Tanh, nn.GELU, nn.Dropout])()),
        ),
    ]


def for_vectors(rng, x):
    size = x.shape[1]
    return [
        lambda: nn.BatchNorm1d(size, eps=1e-2, momentum=rng.choice([0.1, 0.5])),
        lambda: Apply(lambda x, cell: cell(x, x.tanh()), nn.GRUCell(size, size)),
        lambda: Apply(lambda x, cell: cell(x)[0], nn.LSTMCell(size, 3)),
        lambda: Apply(lambda x, both: both(x, x), nn.Bilinear(size, size, 4)),
        lambda: Apply(lambda x: x[:, None].expand(-1, 3, -1)),
        lambda: Apply(lambda x: x[:, :, None] * x[:, None, :4]),
    ]


def for_sequences(rng, x):
    _, length, size = x.shape
    padding = torch.arange(length).expand(len(x), -1) > length // 2
    options = {"batch_first": True}
    recurrent = rng.choice([nn.GRU, nn.LSTM, nn.RNN])
    return [
        *(lambda f=f: Apply(f) for f in (attend, masked_mean, lambda x: x.mT, lambda x: x[:, -1])),
        lambda: Apply(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)),
        lambda: nn.Conv1d(length, 4, 3, padding=2, padding_mode=rng.choice(["zeros", "replicate"])),
        lambda: nn.BatchNorm1d(length, eps=1e-2),
        lambda: nn.GroupNorm(1, length, eps=1e-2),
        lambda: nn.AdaptiveAvgPool1d(2),
        lambda: Apply(lambda x, net: net(x)[0], recurrent(size, 3, **options)),
        lambda: Apply(
            lambda x, net: net(x, x, x, key_padding_mask=padding)[0],
            nn.MultiheadAttention(size, 2 - size % 2, **options),
        ),
        lambda: nn.TransformerEncoderLayer(size, 2 - size % 2, 4, layer_norm_eps=1e-2, **options),
    ]


def for_images(rng, x):
    channels = x.shape[1]
    return [
        *[lambda: nn.Conv2d(channels, 3, 3, rng.choice([1, 2]), padding=1)] * 2,
        lambda: nn.Conv2d(channels, channels, 3, padding="same", dilation=2, groups=channels),
        lambda: nn.ConvTranspose2d(channels, 2, 2),
        lambda: nn.BatchNorm2d(channels, eps=1e-2),
        lambda: rng.choice([nn.MaxPool2d, nn.AvgPool2d])(2, ceil_mode=True),
        lambda: rng.choice([nn.AdaptiveMaxPool2d, nn.AdaptiveAvgPool2d])(2),
        lambda: nn.Upsample((4, 5), mode=rng.choice(["nearest", "bilinear"])),
        lambda: nn.Dropout2d(0.3),
        lambda: Apply(lambda x: x.permute(0, 3, 1, 2)),
        lambda: Apply(lambda x: x.contiguous(memory_format=torch.channels_last)),
        lambda: Apply(lambda x: x.flatten(2).mT),
        lambda: Apply(lambda x: x.mean((2, 3))),
    ]


def random_network(seed):
    """Return a network that ends in [batch, features], and a function that draws its input."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = [rng.choice([2, 3, 8, 17])]
    shape += [rng.choice([1, 2, 3, 5, 8, 11]) for _ in range(rng.choice([1, 1, 2, 2, 3]))]
    dtype = rng.choice([torch.float32] * 4 + [torch.float64, torch.uint8, torch.int64, torch.bool])
    real = torch.float64 if dtype == torch.float64 else torch.float32

    def draw():
        if dtype.is_floating_point:
            return torch.randn(shape, dtype=dtype)
        return torch.randint({torch.uint8: 256, torch.int64: 7, torch.bool: 2}[dtype], shape).to(
            dtype
        )

    first = {
        torch.uint8: lambda: Apply(lambda x: x / 255 - 0.5),
        torch.bool: lambda: Apply(lambda x: x.float()),
        torch.int64: lambda: nn.Embedding(7, 3) if len(shape) < 4 else Apply(lambda x: x * 0.3),
    }.get(dtype, nn.Identity)()
    x = first(draw())
    scale = Apply(torch.mul, vector(x.shape[-1])).to(real)  # so that all layers pass gradients on
    network, x = nn.Sequential(first, scale), scale(x)
    for _ in range(rng.randint(2, 5)):
        special = (for_vectors, for_sequences, for_images)[x.dim() - 2]
        layer = rng.choice(rng.choice([for_any_rank, for_any_rank, special])(rng, x))().to(real)
        result = layer(x)
        if result.dtype == real and math.prod(result.shape) < 20_000:
            network.append(layer)
            x = result
    return network.append(nn.Flatten()), draw


def wide_network(seed):
    """Return the same for one of convolutions and linear layers, large enough for threads."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = (rng.choice([1, 8, 30, 64, 300]), rng.choice([1, 4, 10]), 14, rng.randint(12, 16))
    network, x = nn.Sequential(), torch.randn(shape)

    def add(*layers):
        nonlocal x
        for layer in layers:
            network.append(layer)
            x = layer(x)

    def activation():
        return rng.choice([nn.ReLU(), nn.ReLU(), nn.ReLU(True), nn.Tanh(), nn.ELU(), nn.Identity()])

    for _ in range(rng.randint(0, 3)):
        filters, kernel = rng.choice([3, 16, 24, 70]), min(rng.randint(1, 4), *x.shape[2:])
        geometry = rng.choice([1, 1, 2]), rng.choice([0, 0, 1])
        add(
            nn.Conv2d(x.shape[1], filters, kernel, *geometry, bias=rng.random() < 0.8), activation()
        )
        if rng.random() < 0.3:
            add(Apply(lambda x, inner: x + inner(x.relu()), nn.Conv2d(filters, filters, 3, 1, 1)))
        if rng.random() < 0.2:
            add(rng.choice([nn.MaxPool2d(2, ceil_mode=True), Apply(lambda x: x.mT)]))
    add(nn.Flatten())
    for _ in range(rng.randint(1, 2)):
        add(nn.Linear(x.shape[1], rng.choice([5, 64, 130, 256, 400])), activation())
    return network, lambda: torch.randn(shape)
