"""T5 translates a sentence by beam search, and reorders its cache as the beams change places."""

import torch
from comparing import compare, compile_timed
from torch import nn
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

NAME = "google-t5/t5-small"
TEXT = (
    "translate English to German: The weather is fine today, so we will walk along the river "
    "to the old town and have lunch with our friends."
)


class BeamSearch(nn.Module):
    def __init__(self, model, beams=4):
        super().__init__()
        self.model, self.beams = model, beams

    def forward(self, source, limit):
        config, beams = self.model.config, self.beams
        encoded = (self.model.encoder(source[None]).last_hidden_state.expand(beams, -1, -1),)
        tokens = torch.full((beams, 1), config.decoder_start_token_id)
        output = self.model(encoder_outputs=encoded, decoder_input_ids=tokens, use_cache=True)
        logits, cache = output.logits[:, -1], output.cache
        # The beams start alike, so only the first one counts. An ended beam repeats its end.
        scores = torch.tensor([0.0] + [-1e9] * (beams - 1))
        ending = torch.where(torch.arange(config.vocab_size) == config.eos_token_id, 0.0, -1e9)
        ended = torch.zeros(beams, dtype=torch.bool)
        for _ in range(limit):
            steps = torch.where(ended[:, None], ending, logits.log_softmax(-1))
            scores, best = (scores[:, None] + steps).flatten().topk(beams)
            parents, latest = best // config.vocab_size, best[:, None] % config.vocab_size
            tokens = torch.cat([tokens[parents], latest], 1)
            ended = latest[:, 0] == config.eos_token_id
            if ended[0]:
                break
            cache.self_attention_cache.reorder_cache(parents)
            output = self.model(encoder_outputs=encoded, decoder_input_ids=latest, cache=cache)
            logits = output.logits[:, -1]
        return tokens[0]


def load():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    search = BeamSearch(AutoModelForSeq2SeqLM.from_pretrained(NAME)).eval()
    return tokenizer, search, [(torch.arange(5), 3), (torch.arange(9), 4)]


def main():
    tokenizer, search, examples = load()
    fast = compile_timed(search, examples)
    tokens = compare("beam search", search, fast, torch.tensor(tokenizer(TEXT).input_ids), 64)
    print(" ", tokenizer.decode(tokens, skip_special_tokens=True))


if __name__ == "__main__":
    main()
