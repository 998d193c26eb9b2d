"""Whisper turns a waveform into tokens. The log-mel features and the loop are compiled with it.

python examples/models/transcribe.py [FILE.wav]      16-bit mono at 16 kHz

The default, speech.wav, was synthesised for this example with eSpeak NG. It says: "The weather is
fine today, so we will walk along the river to the old town, and have lunch with our friends. After
that, we can take the train home, and read a good book in the garden."
"""

import sys
import wave
from pathlib import Path

import numpy as np
import torch
from comparing import compare, compile_timed
from torch import nn
from transformers import AutoProcessor, WhisperForConditionalGeneration

NAME = "openai/whisper-tiny"
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


class Transcriber(nn.Module):
    def __init__(self, model, extractor, prompt):
        super().__init__()
        self.model, self.prompt = model, torch.tensor([prompt])
        self.samples, self.hop = extractor.n_samples, extractor.hop_length
        self.window = torch.hann_window(extractor.n_fft)
        self.filters = torch.tensor(extractor.mel_filters.T, dtype=torch.float32)

    def log_mel(self, waveform):
        padded = torch.zeros(self.samples)
        padded[: len(waveform)] = waveform[: self.samples]
        size = len(self.window)
        spectrum = torch.stft(padded, size, self.hop, window=self.window, return_complex=True)
        levels = (self.filters @ spectrum[:, :-1].abs() ** 2).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.max() - 8) + 4) / 4

    def forward(self, waveform, limit):
        heard = self.model.get_encoder()(self.log_mel(waveform)[None])
        output = self.model(encoder_outputs=heard, decoder_input_ids=self.prompt, use_cache=True)
        token, cache = output.logits[:, -1:].argmax(-1), output.cache
        tokens = []
        while len(tokens) < limit and token.item() != self.model.config.eos_token_id:
            tokens.append(token.item())
            output = self.model(encoder_outputs=heard, decoder_input_ids=token, cache=cache)
            token = output.logits.argmax(-1)
        return tokens


def read_wave(path):
    with wave.open(str(path)) as file:
        if file.getparams()[:3] != (1, 2, 16000):
            raise SystemExit(f"{path} is not 16-bit mono at 16 kHz")
        return torch.tensor(np.frombuffer(file.readframes(file.getnframes()), "<i2")) / 32768


def load():
    processor = AutoProcessor.from_pretrained(NAME)
    prompt = processor.tokenizer.convert_tokens_to_ids(PROMPT)
    model = WhisperForConditionalGeneration.from_pretrained(NAME)
    transcriber = Transcriber(model, processor.feature_extractor, prompt).eval()
    return processor, transcriber, [(torch.zeros(900), 3), (torch.zeros(1600), 5)]


def main():
    waveform = read_wave(sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("speech.wav"))
    processor, transcriber, examples = load()
    fast = compile_timed(transcriber, examples)
    print(" ", processor.decode(compare("transcription", transcriber, fast, waveform, 200)))


if __name__ == "__main__":
    main()
