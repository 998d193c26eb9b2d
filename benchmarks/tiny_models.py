"""Architectures of `transformers`, each with a tiny configuration and random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers

VOCABULARY = 97
Arguments = tuple[Any, ...]


def tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(3, VOCABULARY, (batch, length))


def padded_text(batch: int, length: int) -> Arguments:
    """The first row is full. A batch of one or two has no padding, so both paths are taken."""
    lengths = torch.tensor([length, length, *torch.randint(1, length + 1, (batch,))][:batch])
    return tokens(batch, length), (torch.arange(length) < lengths[:, None]).long()


def text_pair(batch: int, length: int) -> Arguments:
    return *padded_text(batch, length), tokens(batch, 1 + length // 2)


def fixed_images(batch: int, length: int) -> Arguments:
    return (torch.randn(batch, 3, 32, 32),)


def images(batch: int, length: int) -> Arguments:
    return (torch.randn(batch, 3, 28 + 4 * length, 30 + 3 * length),)


def waveforms(batch: int, length: int) -> Arguments:
    return (torch.randn(batch, 200 + 37 * length),)


def spectrograms(batch: int, length: int) -> Arguments:
    return torch.randn(batch, 8, 24), tokens(batch, length)


def encode(model: Any) -> Callable[..., Any]:
    return lambda ids, mask: model(ids, attention_mask=mask).last_hidden_state


def continue_text(model: Any) -> Callable[..., Any]:
    def two_steps(ids, mask):
        first = model(ids, attention_mask=mask, use_cache=True)
        longer = torch.cat([mask, torch.ones_like(mask[:, :1])], 1)
        second = model(ids[:, :1], attention_mask=longer, cache=first.cache)
        return first.logits, second.logits

    return two_steps


def predict(model: Any) -> Callable[..., Any]:
    return lambda ids, mask: model(ids, attention_mask=mask, use_cache=False).logits


def translate(model: Any) -> Callable[..., Any]:
    return lambda ids, mask, target: model(ids, mask, decoder_input_ids=target).logits


def classify(model: Any) -> Callable[..., Any]:
    return lambda x: model(x).logits


def features(model: Any) -> Callable[..., Any]:
    return lambda x: model(x).last_hidden_state


def transcribe(model: Any) -> Callable[..., Any]:
    return lambda audio, target: model(audio, decoder_input_ids=target).logits


@dataclass(frozen=True)
class Architecture:
    field: str
    model_class: str
    settings: dict[str, Any]
    # Makes the function to compile from the model, and its arguments from a batch and a length.
    use: Callable[[Any], Callable[..., Any]]
    arguments: Callable[[int, int], Arguments]

    def is_installed(self) -> bool:
        return hasattr(transformers, self.model_class)

    def program(self) -> Callable[..., Any]:
        return self.use(self.model())

    def model(self) -> Any:
        cls = getattr(transformers, self.model_class)
        torch.manual_seed(0)
        model = cls(cls.config_class(**self.settings)).eval()
        # The library starts biases at 0 and weights near it, which would hide mistakes.
        with torch.no_grad():
            for parameter in model.parameters():
                spread = 0.1 if parameter.ndim < 2 else 0.5 / parameter[0].numel() ** 0.5
                parameter.add_(torch.randn_like(parameter), alpha=spread)
        return model


_LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
_TEXT = {
    **_LAYERS,
    "vocab_size": VOCABULARY,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_DECODER = {**_TEXT, "num_key_value_heads": 2, "head_dim": 8}
_GPT = {
    "vocab_size": VOCABULARY,
    "n_embd": 32,
    "n_layer": 2,
    "n_head": 4,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_EXPERTS = {**_DECODER, "num_experts_per_tok": 2}
_T5 = {
    "vocab_size": VOCABULARY,
    "d_model": 32,
    "d_kv": 8,
    "d_ff": 48,
    "num_layers": 2,
    "num_heads": 4,
}
_PAIR = {
    "vocab_size": VOCABULARY,
    "d_model": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 2, "attention_heads": 4, "ffn_dim": 48}.items()
}
_PATCHES = {**_LAYERS, "image_size": 32, "patch_size": 8}
_STAGES = {"hidden_sizes": [16, 32], "depths": [1, 1]}
_WAVES = {
    **_LAYERS,
    "vocab_size": 12,
    "conv_dim": (8, 8),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}


def _encoder(model_class: str, **settings: Any) -> Architecture:
    return Architecture("text", model_class, settings, encode, padded_text)


def _decoder(model_class: str, field: str = "text", **settings: Any) -> Architecture:
    return Architecture(field, model_class, settings, continue_text, padded_text)


def _translator(model_class: str, **settings: Any) -> Architecture:
    return Architecture("text", model_class, settings, translate, text_pair)


def _vision(model_class: str, arguments: Any, **settings: Any) -> Architecture:
    use = features if model_class.endswith("Model") else classify
    return Architecture("vision", model_class, settings, use, arguments)


def _speech(model_class: str, **settings: Any) -> Architecture:
    return Architecture("speech", model_class, settings, classify, waveforms)


ARCHITECTURES = {
    "bert": _encoder("BertModel", **_TEXT),
    "roberta": _encoder("RobertaModel", **_TEXT),
    "longformer": _encoder("LongformerModel", **_TEXT, attention_window=4),
    "distilbert": _encoder(
        "DistilBertModel", vocab_size=VOCABULARY, dim=32, n_layers=2, n_heads=4, hidden_dim=48
    ),
    "albert": _encoder("AlbertModel", **_TEXT, embedding_size=16),
    "electra": _encoder("ElectraModel", **_TEXT, embedding_size=16),
    "mpnet": _encoder("MPNetModel", **_TEXT),
    "deberta-v2": _encoder(
        "DebertaV2Model",
        **_TEXT,
        relative_attention=True,
        pos_att_type=["c2p", "p2c"],
        position_buckets=8,
    ),
    "modernbert": _encoder(
        "ModernBertModel", **_TEXT, local_attention=4, cls_token_id=1, sep_token_id=2
    ),
    "gpt2": _decoder("GPT2LMHeadModel", **_GPT),
    "gpt-neox": _decoder("GPTNeoXForCausalLM", **_TEXT),
    "opt": _decoder("OPTForCausalLM", **_TEXT, ffn_dim=48, word_embed_proj_dim=32),
    "bloom": _decoder(
        "BloomForCausalLM", vocab_size=VOCABULARY, hidden_size=32, n_layer=2, n_head=4
    ),
    "llama": _decoder("LlamaForCausalLM", **_DECODER),
    "mistral": _decoder("MistralForCausalLM", **_DECODER, sliding_window=6),
    "qwen3": _decoder("Qwen3ForCausalLM", **_DECODER),
    "gemma2": _decoder("Gemma2ForCausalLM", **_DECODER, sliding_window=6),
    "phi3": _decoder("Phi3ForCausalLM", **_TEXT),
    "mixtral": _decoder("MixtralForCausalLM", "experts", **_EXPERTS, num_local_experts=8),
    "gpt-oss": _decoder(
        "GptOssForCausalLM", "experts", **_EXPERTS, num_local_experts=6, sliding_window=6
    ),
    "mamba": Architecture(
        "text",
        "MambaForCausalLM",
        {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2, "state_size": 4},
        predict,
        padded_text,
    ),
    "qwen2-moe": _decoder(
        "Qwen2MoeForCausalLM",
        "experts",
        **_EXPERTS,
        num_experts=4,
        moe_intermediate_size=16,
        shared_expert_intermediate_size=16,
    ),
    "t5": _translator("T5ForConditionalGeneration", **_T5),
    "bart": _translator("BartForConditionalGeneration", **_PAIR),
    "marian": _translator("MarianMTModel", **_PAIR, decoder_vocab_size=VOCABULARY),
    "resnet": _vision("ResNetForImageClassification", images, **_STAGES, embedding_size=8),
    "convnext": _vision("ConvNextForImageClassification", images, **_STAGES, num_stages=2),
    "mobilenet-v2": _vision(
        "MobileNetV2ForImageClassification", fixed_images, depth_multiplier=0.1, image_size=32
    ),
    "segformer": _vision(
        "SegformerForSemanticSegmentation",
        images,
        **_STAGES,
        num_encoder_blocks=2,
        sr_ratios=[2, 1],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=16,
    ),
    "vit": _vision("ViTForImageClassification", fixed_images, **_PATCHES),
    "dinov2": _vision("Dinov2Model", images, **_PATCHES),
    "swin": _vision(
        "SwinForImageClassification",
        fixed_images,
        image_size=32,
        patch_size=2,
        embed_dim=8,
        depths=[2, 1],
        num_heads=[2, 2],
        window_size=4,
    ),
    "clip-vision": _vision("CLIPVisionModel", fixed_images, **_PATCHES),
    "wav2vec2": _speech("Wav2Vec2ForCTC", **_WAVES),
    "hubert": _speech("HubertForCTC", **_WAVES),
    "whisper": Architecture(
        "speech",
        "WhisperForConditionalGeneration",
        {**_PAIR, "num_mel_bins": 8, "max_source_positions": 12},
        transcribe,
        spectrograms,
    ),
}
