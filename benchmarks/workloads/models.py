"""Pretrained networks, written as plain modules and filled with their published weights."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from workload import workload


def weights(model: str) -> dict[str, Tensor]:
    # The kit for GPU machines needs these classes, and not these packages.
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    return load_file(hf_hub_download(model, "model.safetensors"))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shrink = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shrink) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)), inplace=True)))
        y += self.downsample(x)
        return F.relu(y, inplace=True)


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(
                Residual(inputs, outputs, outputs // inputs), Residual(outputs, outputs, 1)
            )
            for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, image: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(image))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


@workload("models")
def resnet18():
    model = ResNet18()
    model.load_state_dict(weights("timm/resnet18.a1_in1k"))
    return model.eval(), [(torch.randn(1, 3, 224, 224),) for _ in range(2)]


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.view(x.size(0), heads, -1).transpose(0, 1)


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    scores = q @ k.transpose(1, 2) * q.size(2) ** -0.5 + bias
    return (scores.softmax(-1) @ v).transpose(0, 1).flatten(1)


def linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.size(1), weight.size(0))
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


def norm(w: dict[str, Tensor], name: str, eps: float) -> nn.LayerNorm:
    layer = nn.LayerNorm(w[f"{name}.weight"].size(0), eps)
    layer.load_state_dict({"weight": w[f"{name}.weight"], "bias": w[f"{name}.bias"]})
    return layer


class EncoderLayer(nn.Module):
    def __init__(self, w: dict[str, Tensor], at: str):
        super().__init__()
        names = ["attention.self.query", "attention.self.key", "attention.self.value"]
        names += ["attention.output.dense", "intermediate.dense", "output.dense"]
        self.q, self.k, self.v, self.mix, self.up, self.down = (
            linear(w[f"{at}.{name}.weight"], w[f"{at}.{name}.bias"]) for name in names
        )
        self.norm1 = norm(w, f"{at}.attention.output.LayerNorm", 1e-12)
        self.norm2 = norm(w, f"{at}.output.LayerNorm", 1e-12)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        q, k, v = split_heads(self.q(x), 12), split_heads(self.k(x), 12), split_heads(self.v(x), 12)
        x = self.norm1(x + self.mix(attend(q, k, v, bias)))
        return self.norm2(x + self.down(F.gelu(self.up(x))))


class SentenceEncoder(nn.Module):
    def __init__(self, w: dict[str, Tensor]):
        super().__init__()
        self.words, self.places, self.kinds = (
            nn.Embedding.from_pretrained(w[f"embeddings.{name}_embeddings.weight"])
            for name in ("word", "position", "token_type")
        )
        self.norm = norm(w, "embeddings.LayerNorm", 1e-12)
        self.layers = nn.ModuleList(EncoderLayer(w, f"encoder.layer.{i}") for i in range(6))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.words(tokens) + self.places(torch.arange(tokens.size(0))) + self.kinds.weight[0]
        x, bias = self.norm(x), (tokens == 0).float() * -1e9
        for layer in self.layers:
            x = layer(x, bias)
        return F.normalize(x.mean(0), dim=0)


@workload("models")
def minilm():
    model = SentenceEncoder(weights("sentence-transformers/all-MiniLM-L6-v2"))
    return model.eval(), [(torch.randint(1000, 20000, (n,)),) for n in (128, 19)]


class DecoderLayer(nn.Module):
    def __init__(self, w: dict[str, Tensor], at: str):
        super().__init__()
        self.qkv, self.mix, self.up, self.down = (
            linear(w[f"{at}.{name}.weight"].t(), w[f"{at}.{name}.bias"])
            for name in ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
        )
        self.norm1, self.norm2 = norm(w, f"{at}.ln_1", 1e-5), norm(w, f"{at}.ln_2", 1e-5)

    def forward(self, x: Tensor, cache: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        q, k, v = self.qkv(self.norm1(x)).chunk(3, 1)
        cache = torch.cat([cache, torch.stack([split_heads(k, 12), split_heads(v, 12)])], 2)
        x = x + self.mix(attend(split_heads(q, 12), cache[0], cache[1], bias))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh")), cache


class Generator(nn.Module):
    """Greedy text generation with a key-value cache that grows on every step."""

    def __init__(self, w: dict[str, Tensor]):
        super().__init__()
        self.words = nn.Embedding.from_pretrained(w["transformer.wte.weight"])
        self.places = nn.Embedding.from_pretrained(w["transformer.wpe.weight"])
        self.layers = nn.ModuleList(DecoderLayer(w, f"transformer.h.{i}") for i in range(6))
        self.norm = norm(w, "transformer.ln_f", 1e-5)

    def forward(self, tokens: Tensor, limit: int) -> Tensor:
        caches = [torch.zeros(2, 12, 0, 64) for _ in range(6)]
        fresh = tokens
        for _ in range(limit):
            seen = torch.arange(tokens.size(0))
            places = seen[tokens.size(0) - fresh.size(0) :]
            bias = (seen[None, :] > places[:, None]).float() * -1e9
            x = self.words(fresh) + self.places(places)
            for i, layer in enumerate(self.layers):
                x, cache = layer(x, caches[i], bias)
                caches[i] = cache
            fresh = F.linear(self.norm(x[-1:]), self.words.weight).argmax(1)
            tokens = torch.cat([tokens, fresh])
            if int(fresh[0]) == 50256:
                break
        return tokens


@workload("models")
def gpt2_generate():
    prompt = torch.tensor([464, 17050, 4962, 262, 2723, 2438, 656, 257])
    return Generator(weights("distilbert/distilgpt2")).eval(), [(prompt, 24), (prompt[:3], 4)]
