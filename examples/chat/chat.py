"""Answers each line of its input as the words come: python chat.py chat.tsa [SEED]

It needs the `tokenizers` package, and neither PyTorch nor the compiler.
"""

import sys

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tensorscript as ts

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
START, END = 1, 2  # of a turn


def main(path, seed=None):
    chat = ts.load(path)
    if seed is not None:
        chat.seed(int(seed))
    tokenizer = Tokenizer.from_str(chat.extra_files["tokenizer.json"].decode())
    tokenizer.encode_special_tokens = True  # a user's text stays text

    def opening(role, text=""):
        return [START, *tokenizer.encode(f"{role}\n{text}").ids]

    closing = [END, *tokenizer.encode("\n").ids]
    history = opening("system", SYSTEM) + closing
    for line in sys.stdin:
        history += opening("user", line.rstrip("\n")) + closing + opening("assistant")
        decoder, answer = DecodeStream(skip_special_tokens=False), []
        for token in chat.reply(history, 0.7, 50, 0.9, length=200, stop=[END]):
            if token != END:
                answer.append(token)
                print(decoder.step(tokenizer, token) or "", end="", flush=True)
        history += answer + closing
        print()


if __name__ == "__main__":
    main(*sys.argv[1:])
