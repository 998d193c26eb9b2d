"""SmolLM2's tokenizer, in Python that compiles. So a C++ program needs no library for it."""

import json

import numpy as np

CONTRACTIONS = "'s", "'t", "'re", "'ve", "'m", "'ll", "'d"
LETTER, NUMBER, SPACE, OTHER = range(4)


def kind_of(character):
    if character.isalpha():
        return LETTER
    if character.isnumeric():
        return NUMBER
    return SPACE if character.isspace() and not 0x1C <= ord(character) <= 0x1F else OTHER


def end_of_word(text, kinds, start):
    """Where the word at `start` ends, by GPT-2's pattern. Each digit is a word of its own."""
    if kinds[start] == NUMBER:
        return start + 1
    for ending in CONTRACTIONS:
        if text.startswith(ending, start):
            return start + len(ending)
    end = start + 1
    joins_next = text[start] == " " and end < len(text) and kinds[end] in (LETTER, OTHER)
    kind = kinds[end] if joins_next else kinds[start]
    while end < len(text) and kinds[end] == kind:
        end += 1
    # The last of several spaces belongs to what follows.
    if kind == SPACE and end - start > 1 and end < len(text) and kinds[end] != NUMBER:
        end -= 1
    return end


def bytes_by_letter():
    """The tokenizer's file writes each byte as one printable letter."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = (byte for byte in range(256) if byte not in plain)
    return {chr(byte): byte for byte in plain} | {chr(256 + n): it for n, it in enumerate(others)}


class BytePairs:
    """The vocabulary and the merges of a `tokenizer.json`, as arrays."""

    def __init__(self, description):
        model, letters = json.loads(description)["model"], bytes_by_letter()
        vocabulary = model["vocab"]
        self.size = len(vocabulary)
        self.of_byte = np.full(256, -1)
        for letter, byte in letters.items():
            self.of_byte[byte] = vocabulary.get(letter, -1)

        merges = [it.split(" ") if isinstance(it, str) else it for it in model["merges"]]
        pairs = np.array([vocabulary[a] * self.size + vocabulary[b] for a, b in merges])
        self.ranks = np.argsort(pairs)
        self.pairs = pairs[self.ranks]
        self.merged = np.array([vocabulary[a + b] for a, b in merges])

        words = sorted(vocabulary, key=vocabulary.get)
        self.starts = np.cumsum([0, *map(len, words)])
        self.spellings = np.array([letters[it] for word in words for it in word], np.uint8)

    def rank_of(self, first, second):
        pair = first * self.size + second
        at = min(int(np.searchsorted(self.pairs, pair)), len(self.pairs) - 1)
        return int(self.ranks[at]) if self.pairs[at] == pair else len(self.pairs)

    def encode_word(self, word):
        tokens = [int(self.of_byte[byte]) for byte in word.encode() if self.of_byte[byte] >= 0]
        while len(tokens) > 1:
            ranks = [self.rank_of(tokens[i], tokens[i + 1]) for i in range(len(tokens) - 1)]
            best = min(ranks)
            if best == len(self.pairs):
                break
            at = ranks.index(best)
            tokens[at] = int(self.merged[best])
            del tokens[at + 1]
        return tokens

    def encode(self, text):
        """The tokens of a text. What looks like a special token in it stays text."""
        kinds, tokens, start = [kind_of(it) for it in text], [], 0
        while start < len(text):
            end = end_of_word(text, kinds, start)
            tokens += self.encode_word(text[start:end])
            start = end
        return tokens

    def spell(self, token):
        """A token's bytes, which may be only a part of a character's."""
        return self.spellings[self.starts[token] : self.starts[token + 1]].copy()
