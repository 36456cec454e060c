"""A pre-norm transformer encoder whose layers can be looped, and the two models built on it."""

import torch
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.mix(nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(self.mlp_norm(x)))


class Transformer(nn.Module):
    """`depth` layers, all applied `loops` times over with the same weights."""

    def __init__(self, tokens: int, width: int, depth: int, heads: int, loops: int = 1) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"`width` is {width}. It must be a multiple of `heads`, which is {heads}.")
        self.loops = loops
        self.positions = nn.Parameter(torch.randn(tokens, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.positions
        for _ in range(self.loops):
            x = self.blocks(x)
        normalised: Tensor = self.norm(x)
        return normalised


class Forecaster(nn.Module):
    """(batch, context) past values -> (batch, horizon) future ones. A token is `patch` values in a row."""

    def __init__(self, context: int, horizon: int, patch: int, width: int, depth: int, heads: int) -> None:
        super().__init__()
        if context % patch:
            raise ValueError(f"`context` is {context}. It must be a multiple of `patch`, which is {patch}.")
        self.patch = patch
        self.embed, self.head = nn.Linear(patch, width), nn.Linear(width, horizon)
        self.body = Transformer(context // patch, width, depth, heads)

    def forward(self, past: Tensor) -> Tensor:
        future: Tensor = self.head(self.body(self.embed(past.unflatten(1, (-1, self.patch))))[:, -1])
        return future


class Follower(nn.Module):
    """(batch, nodes) successors -> (batch, nodes, hops, nodes) scores for where each hop leads."""

    def __init__(self, nodes: int, hops: int, width: int, depth: int, heads: int, loops: int) -> None:
        super().__init__()
        self.hops = hops
        self.embed, self.head = nn.Embedding(nodes, width), nn.Linear(width, hops * nodes)
        self.body = Transformer(nodes, width, depth, heads, loops)

    def forward(self, successors: Tensor) -> Tensor:
        scores: Tensor = self.head(self.body(self.embed(successors))).unflatten(2, (self.hops, -1))
        return scores
