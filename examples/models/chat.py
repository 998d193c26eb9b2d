"""SmolLM2 answers a question, with a key-value cache, greedily and by top-p sampling."""

import torch
from comparing import compare, compile_timed
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CANDIDATES = 64


def sample(logits, top_p, draw):
    """The token at which the nucleus's running probability passes the fraction `draw`."""
    everything = torch.softmax(logits, -1)
    chances, tokens = everything.topk(CANDIDATES)
    if chances.sum() < top_p:
        chances, tokens = everything.sort(descending=True)
    chances = chances * (chances.cumsum(0) - chances < top_p)
    running = chances.cumsum(0)
    return int(tokens[(running < draw * running[-1]).sum()])


class Chat(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, prompt, draws, top_p):
        """Gives at most one token for each of the uniform `draws`. A `top_p` of 0 is greedy.

        The draws are an argument so that Python and the compiled program sample alike.
        """
        output = self.model(prompt[None], use_cache=True, logits_to_keep=1)
        logits, cache = output.logits[0, -1], output.cache
        answer = []
        for draw in draws:
            token = sample(logits, top_p, draw) if top_p > 0 else int(logits.argmax())
            if token == self.model.config.eos_token_id:
                break
            answer.append(token)
            logits = self.model(torch.tensor([[token]]), cache=cache).logits[0, -1]
        return answer


def load():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    chat = Chat(AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)).eval()
    question = [{"role": "user", "content": "Why is the sky blue?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    examples = [(torch.arange(5), torch.rand(3), 0.0), (torch.arange(8), torch.rand(4), 0.9)]
    return tokenizer, chat, examples, torch.tensor(prompt)


def main():
    torch.manual_seed(0)
    tokenizer, chat, examples, prompt = load()
    fast = compile_timed(chat, examples)
    for title, top_p in ("greedy", 0.0), ("top-p", 0.9):
        answer = compare(title, chat, fast, prompt, torch.rand(48), top_p, rounds=3)
        print(" ", tokenizer.decode(answer))


if __name__ == "__main__":
    main()
