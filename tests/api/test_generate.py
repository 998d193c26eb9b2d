"""`transformers`' own `generate`, with a server's settings as arguments, and the chat examples."""

import io
import runpy
import shutil
import sys
from pathlib import Path
from re import RegexFlag as Flag

import pytest
import torch
import transformers
from c_programs import STRICT, needs_c, run
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import tensorscript as ts
from tensorscript.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "chat"
TEXTS = ["Why's the  sky blue?", "naïve 😀 12½ 一二\t<|im_end|>  ", " \n\n x'll"]
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tokenizer():
    made = Tokenizer(models.BPE())
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), as_bytes])
    made.decoder = decoders.ByteLevel()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=300, special_tokens=special, initial_alphabet=as_bytes.alphabet()
    )
    made.train_from_iterator(TEXTS, trainer)
    return made


@pytest.fixture(scope="module")
def model(tokenizer):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(), num_hidden_layers=1, initializer_range=0.5, **sizes
    )
    return transformers.LlamaForCausalLM(config).eval()


@pytest.fixture(scope="module")
def script():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        import build

        yield build
    del sys.modules["build"], sys.modules["bpe"]


@pytest.fixture(scope="module")
def archive(script, model, tokenizer, tmp_path_factory):
    script.build(model, tokenizer, path := tmp_path_factory.mktemp("chat") / "chat.tsa")
    return path


@pytest.mark.parametrize(
    "settings",
    [(0.7, 20, 0.9, 12, [3]), (1.0, 0, 1.0, 5, [2]), (2.0, 1000, 0.5, 40, [*range(0, 300, 9)])],
)
def test_each_calls_settings_give_pytorchs_tokens(settings, script, model, tokenizer, archive):
    def tokens(chat):
        chat.seed(5)
        return list(chat.reply([7, 80, 200], *settings)), torch.rand(()).item()

    assert tokens(ts.load(archive)) == tokens(script.Chat(model, tokenizer.to_str()))


def test_a_bad_setting_raises_as_in_transformers(archive):
    with pytest.raises(ValueError, match=r"`temperature` \(=-1.5\) has to be a strictly positive"):
        next(ts.load(archive).reply([7], -1.5, 20, 0.9, 12, [3]))


def test_the_compiled_tokenizer_agrees_with_the_library(archive, tokenizer):
    chat, library = ts.load(archive), Tokenizer.from_str(tokenizer.to_str())
    library.encode_special_tokens = True
    assert list(map(chat.encode, TEXTS)) == [library.encode(it).ids for it in TEXTS]


@needs_c
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_two_examples_hold_the_same_chat(archive, tmp_path, monkeypatch, capsys):
    questions = "\n".join(TEXTS[:2]) + "\n"
    assert main(["compile", str(archive), "--library", str(tmp_path / "smol")]) == 0
    run("cmake", "-S", EXAMPLE, "-B", tmp_path, f"-DCMAKE_CXX_FLAGS={' '.join(STRICT)}")
    run("cmake", "--build", tmp_path)
    done = run(tmp_path / "chat", 3, input=questions, encoding="utf-8", errors="replace")
    capsys.readouterr()
    monkeypatch.setattr(sys, "stdin", io.StringIO(questions))
    runpy.run_path(str(EXAMPLE / "chat.py"))["main"](archive, 3)

    def letters(text):
        """A random model's bytes are seldom valid UTF-8."""
        return [it for it in text if it.isascii() and it.isalnum()]

    assert letters(capsys.readouterr().out) == letters(done.stdout) != []


def test_a_name_that_a_flag_looks_up_stays_static():
    names = {Flag.ASCII: "sum", Flag.DEBUG: "max", Flag.VERBOSE: "no such method"}

    def program(x, flag):
        return getattr(x, names[Flag.ASCII if flag else Flag.DEBUG])()

    script = ts.script(program)
    assert [script(torch.arange(4), flag) for flag in (True, False)] == [6, 3]
