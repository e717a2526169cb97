"""treespec chat, at a terminal and on a pipe. Most cases use a scripted verifier, which says chosen tokens."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from command import Command, generate, small_device, succeed, treespec, wait_until
from terminal import ESCAPE, PROMPT, Terminal

sys.path.append(str(Path(__file__).parent.parent / "service"))
from clients import DrafterClient, unpack
from fake_verifiers import Gate, Script, ScriptedVerifier

TEMPLATE = """
{%- for message in messages %}{{ message.role }}:{{ message.content }}<|im_end|>{% endfor %}
{%- if messages[-1].content.endswith('?') and thinking is not false %}<think>{% endif %}"""
CONTEXT = 512
LEFT, UP, HOME, DELETE, CTRL_C, CTRL_D = "\x1b[D", "\x1b[A", "\x01", "\x1b[3~", "\x03", "\x04"
SUMMARY = re.compile(r"treespec: \d+ tokens?, .* were cached.*\n")


@pytest.fixture(scope="module")
def model(demo_pair, tmp_path_factory):
    folder = shutil.copytree(demo_pair.target, tmp_path_factory.mktemp("chat") / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


class Stage:
    def __init__(self, verifier, address):
        self._verifier, self._address = verifier, address
        self._client = DrafterClient(address)
        self.script = None

    def encode(self, text, parse_special=True):
        seed = self._verifier.add(Script([0], 1))
        return list(self._client.generate(text, seed=seed, max_tokens=1, parse_special=parse_special).prompt_ids)

    def spell(self, text):
        """Its characters' tokens, which are not merged, and then the end token."""
        return [token for character in text for token in self.encode(character)] + self.encode("[EOS]")

    def chat(self, says, run=1, tamper=None):
        """The command line of a chat in which every reply is `says`: a text, or its tokens."""
        self.script = Script(self.encode(says) if isinstance(says, str) else says, run, tamper)
        return ["chat", "--server", self._address, "--seed", self._verifier.add(self.script)]

    def was_asked(self, *turns):
        """Whether the latest prompt held just these turns."""
        return list(unpack(self.script.prefill.tokens)) == self.encode("".join(f"{turn}<|im_end|>" for turn in turns))


@pytest.fixture(scope="module")
def stage(model, demo_pair, start_shared):
    with ScriptedVerifier(max_context=CONTEXT) as verifier:
        service = start_shared("drafter", model=model, drafter=demo_pair.drafter, verifier=verifier.address, budget=7)
        yield Stage(verifier, service.address)


@contextlib.contextmanager
def at_terminal(*arguments, **keywords):
    """Starts at the first prompt, and leaves by Ctrl-D."""
    with Terminal(*arguments, **keywords) as terminal:
        terminal.until(PROMPT)
        yield terminal
        terminal.type(CTRL_D)
        terminal.outcome = terminal.finish()
        assert terminal.outcome.code == 0 and terminal.is_as_it_was()


def test_lines_are_edited_recalled_and_remembered(stage):
    with at_terminal(*stage.chat("Yes.[EOS]"), "--system=S") as terminal:
        assert SUMMARY.sub("", terminal.say(f"xé北q\x7f{LEFT}-{HOME}{DELETE}\r")) == "Yes.\n"
        assert stage.was_asked("system:S", "user:é-北")
        assert terminal.say(f"dropped{CTRL_C}") == "\n" and terminal.say("  \r") == ""
        terminal.say(f"{UP}{UP}\udce9!\r")
        assert stage.was_asked("system:S", "user:é-北", "assistant:Yes.", "user:é-北!")
        assert "Ctrl-D" in terminal.say("/help\r")
        terminal.say("/clear\r")
        terminal.say("/usr/bin\r")
        assert stage.was_asked("system:S", "user:/usr/bin")


def test_a_paste_or_alt_enter_makes_one_message_of_several_lines(stage):
    with at_terminal(*stage.chat("Yes.[EOS]")) as terminal:
        terminal.say("a \x1b[200~b\r\r\tc\r\nd\x1b[201~\x1b\re\r")
        assert stage.was_asked("user:a b\n\n\tc\nd\ne")


def test_the_line_survives_a_stop_and_a_resize(stage):
    with at_terminal(*stage.chat("Yes.[EOS]")) as terminal:
        terminal.type("half")
        terminal.until("half")
        for number in signal.SIGCONT, signal.SIGWINCH:
            terminal.process.send_signal(number)
            terminal.until(PROMPT)
            terminal.until("half")
        terminal.say(" done\r")
        assert stage.was_asked("user:half done")


def test_ctrl_c_stops_a_reply_and_keeps_what_was_shown(stage):
    gate = Gate("acceptance")
    with at_terminal(*stage.chat(stage.spell("ABC"), tamper=gate)) as terminal:
        terminal.type("one\r")
        terminal.until("\x1b[?2004lA")
        terminal.type(CTRL_C)
        assert terminal.until(PROMPT) == "^C\n"
        gate.open()
        wait_until(lambda: stage.script.released)
        assert "ABC\n" in terminal.say("two\r")
        assert stage.was_asked("user:one", "assistant:A", "user:two")


@pytest.mark.parametrize(
    ("question", "says"), [("Why?", "Hm.</think>So.[EOS]"), ("Go", "<think>\nHm.\n</think>\n\nSo.[EOS]")]
)
def test_reasoning_is_shown_apart_and_is_not_sent_back(stage, question, says):
    outcome = succeed(*stage.chat(says, run=3), text=question.encode())
    assert outcome.output == b"So.\n" and outcome.log[:3] == ["Thinking:", "Hm.", ""]
    assert succeed(*stage.chat(says), "--quiet", text=question.encode()).log == []
    with at_terminal(*stage.chat(says)) as terminal:
        shown = terminal.say(f"{question}\r")
        assert "".join(re.findall(r"\x1b\[2m(.*?)\x1b\[0m", shown, re.DOTALL)) == "Thinking:\nHm."
        assert ESCAPE.sub("", shown).startswith("Thinking:\nHm.\n\nSo.\n")
        terminal.say("And\r")
        assert stage.was_asked(f"user:{question}", "assistant:So.", "user:And")
    with at_terminal(*stage.chat(says), variables={"NO_COLOR": "1"}) as terminal:
        assert terminal.say(f"{question}\r").startswith("Thinking:\nHm.\n\nSo.\n")


def test_a_marker_that_is_only_spelt_is_text(stage):
    says = stage.encode("<think>a</think>", parse_special=False) + stage.encode("[EOS]")
    assert succeed(*stage.chat(says), "--no-thinking", text=b"Why?").output == b"<think>a</think>\n"


def test_each_accepted_run_gets_a_colour(stage):
    chat = [*stage.chat(stage.spell("ABCDEFGHI"), run=3), "--show-rounds", "--max-tokens=8"]
    outcome = succeed(*chat, text=b"Go")
    assert outcome.output == b"A\x1b[32mBCD\x1b[0m\x1b[36mEFG\x1b[0mH\n" and "cut off" in outcome.log[-1]
    assert succeed(*chat, "--budget=0", text=b"Go").output == b"ABCDEFGH\n"


def test_a_terminal_never_gets_a_models_control_characters(stage):
    says = "a\x1b[2Jb\x9bc\r\n[EOS]"
    with at_terminal(*stage.chat(says)) as terminal:
        assert terminal.say("Go\r").startswith("a\ufffd[2Jb\ufffdc\ntreespec: ")
    with at_terminal(*stage.chat(says), stdout=subprocess.PIPE) as terminal:
        terminal.say("Go\r")
    assert terminal.outcome.output == says.removesuffix("[EOS]").encode()


def test_a_pipe_gives_a_message_a_line(stage):
    text = "\ufeffone\r\n\r\ntwo\n/exit\nnever".encode()
    assert succeed(*stage.chat("Yes.[EOS]"), text=text).output == b"Yes.\nYes.\n"
    assert stage.was_asked("user:one", "assistant:Yes.", "user:two")
    assert succeed(*stage.chat("[EOS]"), text=b"one\ntwo").output == b"\n\n"
    assert succeed(*stage.chat("Yes."), text=b"").output == b""


def test_a_refused_message_ends_a_pipe_but_not_a_terminal(stage):
    long = "1 " * CONTEXT
    assert "512" in treespec(*stage.chat("Yes.[EOS]"), text=f"{long}\nnext".encode()).error()
    assert "UTF-8" in treespec(*stage.chat("Yes.[EOS]"), text=b"\xff").error()
    with at_terminal(*stage.chat("Yes.[EOS]")) as terminal:
        terminal.say("one\r")
        assert re.fullmatch(r"treespec: error: .*512.*/clear.*\n", terminal.say(f"\x1b[200~{long}\x1b[201~\r"))
        terminal.say("two\r")
        assert stage.was_asked("user:one", "assistant:Yes.", "user:two")


def test_other_signals_end_it(stage):
    with Terminal(*stage.chat("Yes.[EOS]")) as terminal:
        terminal.until(PROMPT)
        terminal.process.terminate()
        assert terminal.finish().code == -signal.SIGTERM and terminal.is_as_it_was()
    with Command(*stage.chat("Yes.[EOS]")) as piped:
        piped.process.stdin.write(b"one\n")
        assert piped.process.stdout.readline() == b"Yes.\n"
        piped.signal_group(signal.SIGINT)
        assert piped.finish().code == -signal.SIGINT


def test_its_own_services_answer_as_generate_does_and_cache_the_history(model):
    options = [model, *small_device(), "--max-tokens=12", "--ignore-end-tokens"]
    question = "import os, sys; " * 20
    with at_terminal("chat", *options) as terminal:
        shown = terminal.say(f"{question}\r")
        terminal.say(CTRL_C)
        cached = int(re.search(r"(\d+) of the prompt's", terminal.say("more\r"))[1])
    first = generate(*options, "--chat", "--prompt", question)
    assert shown.startswith(first["text"].strip("\n")) and "; 0 of the prompt's" in shown
    assert cached > len(first["prompt_ids"]) / 2


def test_a_dead_service_ends_it_at_the_prompt(model):
    with Terminal("chat", model, *small_device()) as terminal:
        terminal.until(PROMPT)
        os.kill(terminal.child("verifier"), signal.SIGKILL)
        terminal.until("treespec-verifier died")
        assert terminal.finish().code == 1 and terminal.is_as_it_was()


def test_a_model_that_cannot_chat_is_refused_before_it_loads(tiny_pair):
    assert "has no chat template" in treespec("chat", tiny_pair.target).error()
    assert "--model or --server" in treespec("chat").error(2)
