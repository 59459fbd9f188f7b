"""The two kinds of encoder block. Attribute names are those of the official checkpoints."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ops.attention import attend
from ops.audio.scan import selective_scan

NORM_EPSILON = 1e-6
KERNEL = 4


def xavier_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, NORM_EPSILON), nn.LayerNorm(width, NORM_EPSILON)
        self.attn = nn.ModuleDict(
            {"qkv_layer": xavier_linear(width, 3 * width), "proj_layer": xavier_linear(width, width)}
        )
        self.mlp = nn.ModuleDict({"layer1": xavier_linear(width, 4 * width), "layer2": xavier_linear(4 * width, width)})

    def forward(self, tokens: Tensor) -> Tensor:
        fused = self.attn["qkv_layer"](self.norm1(tokens)).unflatten(2, (3, self.heads, -1))
        attended = attend(*fused.permute(2, 0, 3, 1, 4))
        tokens = tokens + self.attn["proj_layer"](attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp["layer2"](F.gelu(self.mlp["layer1"](self.norm2(tokens))))


class Mixer(nn.Module):
    def __init__(self, width: int, inner: int, state: int, depth: int) -> None:
        super().__init__()
        rank = math.ceil(width / 16)
        self.sizes = [rank, state, state]
        self.in_proj = nn.Linear(width, 2 * inner, bias=False)
        self.conv1d = nn.Conv1d(inner, inner, KERNEL, groups=inner)
        self.x_proj = nn.Linear(inner, sum(self.sizes), bias=False)
        self.dt_proj = nn.Linear(rank, inner)  # Its default weights are uniform in ±rank^(−½), as wanted.
        self.out_proj = nn.Linear(inner, width, bias=False)
        self.A_log = nn.Parameter(torch.arange(1.0, state + 1).log().repeat(inner, 1))
        self.D = nn.Parameter(torch.ones(inner))
        with torch.no_grad():
            steps = torch.empty(inner).uniform_(math.log(0.001), math.log(0.1)).exp()
            self.dt_proj.bias.copy_(steps.expm1().log())
            self.out_proj.weight /= math.sqrt(depth)

    def forward(self, tokens: Tensor) -> Tensor:
        u, z = self.in_proj(tokens).chunk(2, dim=2)
        # As a 2D convolution with channels last, which needs no transposed copy.
        padded = F.pad(u, (0, 0, KERNEL - 1, 0)).mT[:, :, None]
        u = F.silu(F.conv2d(padded, self.conv1d.weight[:, :, None], self.conv1d.bias, groups=u.shape[2]))[:, :, 0].mT
        low_rank, B, C = self.x_proj(u).split(self.sizes, dim=2)
        delta = F.linear(low_rank, self.dt_proj.weight)
        return self.out_proj(selective_scan(u, delta, -self.A_log.exp(), B, C, self.D, z, self.dt_proj.bias))


class MambaBlock(nn.Module):
    def __init__(self, width: int, inner: int, state: int, depth: int) -> None:
        super().__init__()
        self.norm, self.mixer = nn.LayerNorm(width, NORM_EPSILON), Mixer(width, inner, state, depth)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens.float() + self.mixer(self.norm(tokens))
