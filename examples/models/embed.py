"""MiniLM turns a padded batch of sentences into embeddings, pooled over the real tokens."""

from comparing import compare, compile_timed
from torch import nn
from torch.nn import functional as F
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat sleeps on the warm windowsill.",
    "The kitten is having a nap in the sun, next to the window.",
    "Interest rates rose again in the third quarter, and the markets fell on the news.",
    "Stocks dropped.",
    "How long should I boil an egg?",
    "Simmer it for seven minutes if you like the yolk a little soft.",
    "The train to the coast leaves at noon.",
    "Bring a coat.",
]


class Embedder(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        states = self.model(ids, attention_mask=mask).last_hidden_state
        weights = mask[..., None].to(states.dtype)
        return F.normalize((states * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


def batch_of(tokenizer, sentences):
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    return batch.input_ids, batch.attention_mask


def load():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    examples = [batch_of(tokenizer, SENTENCES[:2]), batch_of(tokenizer, SENTENCES[2:5])]
    return tokenizer, Embedder(AutoModel.from_pretrained(NAME)).eval(), examples


def main():
    tokenizer, embedder, examples = load()
    fast = compile_timed(embedder, examples)
    compare("one sentence", embedder, fast, *batch_of(tokenizer, SENTENCES[:1]))
    vectors = compare("eight sentences", embedder, fast, *batch_of(tokenizer, SENTENCES))
    nearest = (vectors[1:] @ vectors[0]).argmax() + 1
    print(f"  nearest to {SENTENCES[0]!r}: {SENTENCES[nearest]!r}")


if __name__ == "__main__":
    main()
