"""GPT-2 with a key-value cache, whose whole loop of generation is compiled."""

import torch
import torch.nn.functional as F
from torch import nn


class Projection(nn.Module):
    """A linear layer whose weight is stored as GPT-2's checkpoints store it."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x):
        return x @ self.weight + self.bias


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict(
            {"c_attn": Projection(width, 3 * width), "c_proj": Projection(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": Projection(width, 4 * width), "c_proj": Projection(4 * width, width)}
        )

    def forward(self, x, cache, mask):
        mixed = self.attn.c_attn(self.ln_1(x))
        parts = mixed.view(len(x), 3, self.heads, -1).permute(1, 2, 0, 3)
        cache = torch.cat([cache, parts[1:]], 2)
        scores = parts[0] @ cache[0].transpose(1, 2) * cache.size(3) ** -0.5 + mask
        x = x + self.attn.c_proj((scores.softmax(-1) @ cache[1]).transpose(0, 1).flatten(1))
        hidden = F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh")
        return x + self.mlp.c_proj(hidden), cache


class Generator(nn.Module):
    def __init__(self, vocabulary=50257, context=1024, width=768, heads=12, layers=12):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.h = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.ln_f = nn.LayerNorm(width)
        self.empty_cache = (2, heads, 0, width // heads)

    def forward(self, prompt, count):
        """The `count` most likely tokens after the prompt."""
        context = self.wpe.num_embeddings
        if len(prompt) + count > context:
            raise ValueError(f"{len(prompt) + count} tokens do not fit in a context of {context}")
        caches = [torch.zeros(self.empty_cache) for _ in self.h]
        fresh, seen, tokens = prompt, 0, []
        for _ in range(count):
            places = torch.arange(seen, seen + len(fresh))
            seen += len(fresh)
            mask = (torch.arange(seen) > places[:, None]) * -1e9
            x = self.wte(fresh) + self.wpe(places)
            for layer, block in enumerate(self.h):
                x, caches[layer] = block(x, caches[layer], mask)
            fresh = F.linear(self.ln_f(x[-1:]), self.wte.weight).argmax(1)
            tokens.append(int(fresh[0]))
        return tokens


def pretrained():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = Generator()
    weights = load_file(hf_hub_download("openai-community/gpt2", "model.safetensors"))
    model.load_state_dict({name: weights[name] for name in model.state_dict()})
    return model


def tiny():
    """Random weights, which need no download."""
    torch.manual_seed(0)
    model = Generator(vocabulary=100, context=32, width=16, heads=2, layers=2)
    model.wte.weight.data *= 0.1  # or else each token would predict itself
    return model
