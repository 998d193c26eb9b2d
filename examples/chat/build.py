"""Compiles SmolLM2 into one int8 archive that streams a chat: python build.py chat.tsa"""

import sys

import torch
from bpe import BytePairs
from transformers import AutoModelForCausalLM, AutoTokenizer

import tensorscript as ts

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Streamer:
    """What `generate` hands the prompt, and then each new token."""

    def __init__(self, give):
        self.give = give

    def put(self, tokens):
        if tokens.ndim == 1:
            self.give(int(tokens[0]))

    def end(self):
        pass


class Chat:
    def __init__(self, model, description):
        self.model, self.pairs = model, BytePairs(description)

    def reply(self, prompt, temperature, top_k, top_p, length, stop):
        """A generator of at most `length` tokens. One of those in `stop` is the last."""
        ids = torch.tensor([prompt])
        return ts.yielding(
            lambda give: self.model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                do_sample=True,
                temperature=temperature,
                top_k=top_k,
                top_p=top_p,
                max_new_tokens=length,
                eos_token_id=stop,
                streamer=Streamer(give),
            )
        )

    def seed(self, number):
        torch.manual_seed(number)

    def encode(self, text):
        return self.pairs.encode(text)

    def spell(self, token):
        return self.pairs.spell(token)


def build(model, tokenizer, path):
    description = tokenizer.to_str()
    methods = {
        "reply": [([1, 2], 0.7, 50, 0.9, 20, [2])],
        "seed": [(0,)],
        "encode": [("text",)],
        "spell": [(0,)],
    }
    chat = ts.compile(Chat(model.eval(), description), methods=methods, precision="int8")
    chat.save(path, extra_files={"tokenizer.json": description})


if __name__ == "__main__":
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    build(model, AutoTokenizer.from_pretrained(NAME).backend_tokenizer, sys.argv[1])
