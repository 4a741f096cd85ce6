"""What the simulated user hears of a conversation: the words, and nothing that points at the skill."""

import re
from collections.abc import Sequence

from skilltrial import limits, transcripts
from skilltrial.agents import claude_questions
from skilltrial.case import SkillFiles, Task
from skilltrial.judge.blinding import Blinder
from skilltrial.judge.protocol import Question
from skilltrial.transcripts import Call, Message
from skilltrial_core.records.bundle import Ending, Run, Step

_ASIDE = 300  # a message this short, before a tool call, only says what the agent is about to do
_ASKS = re.compile(
    r"[?\uff1f\u061f](?!\w)|\b(?:please|tell me|let me know|give me|I need (?:your|the|to know))\b"
    r"|^\W*(?:choose|pick|confirm|provide|describe|reply)\b",
    re.I | re.M,
)
_OFFER = re.compile(
    r"(?:please )?(?:anything else|let me know if|feel free to|if you (?:need|have) any)[^.?!\n]*[.?!]?", re.I
)
_ITEM = re.compile(r"\s*(?:[-*+]|\W{0,2}\w{1,2}[.)])\W{0,2}\s")


def asks(text: str) -> bool:
    return bool(_ASKS.search(text))


def without_offers(text: str) -> str:
    """Less the stock phrases with which an assistant closes."""
    return _OFFER.sub("", text)


class Ears:
    """The judge's blinding, but for one thing: a question that the skill dictates must still be answered."""

    def __init__(self, task: Task, brief: str, skill: SkillFiles) -> None:
        nothing = Run("", "", Ending.FINISHED)
        self._blinder = Blinder(Question(task.prompt, (), brief, nothing, nothing, (skill,)))

    def question(self, text: str) -> str:
        return self._blinder.names(limits.cap(text, limits.STEP_BYTES))

    def messages(self, steps: Sequence[Step]) -> list[Message]:
        """A question that still waits for its tool's result is left to the caller."""
        events, heard = transcripts.events(steps), []
        for event, following in zip(events, [*events[1:], None], strict=False):
            if isinstance(event, Call) and event.tool == claude_questions.TOOL and event.ok:
                asked = "\n\n".join(claude_questions.worded(event.input))
                heard.append(Message(event.turn, "assistant", self.question(asked)))
            elif isinstance(event, Message) and event.speaker == "user":
                heard.append(event)
            elif isinstance(event, Message):
                working = isinstance(following, Call) and following.tool != claude_questions.TOOL
                if not working or len(event.text) > _ASIDE or asks(event.text):
                    heard.append(Message(event.turn, event.speaker, self._said(event.text)))
        return heard

    def _said(self, text: str) -> str:
        """A paragraph that asks, and a list below it, lose the skill's name and keep its words."""
        parts: list[tuple[bool, str]] = []
        for paragraph in re.split(r"\n\s*\n", limits.cap(text, limits.ANSWER_BYTES)):
            asking = asks(paragraph) or bool(parts and parts[-1][0] and _ITEM.match(paragraph))
            if parts and parts[-1][0] == asking:
                paragraph = f"{parts.pop()[1]}\n\n{paragraph}"
            parts.append((asking, paragraph))
        blinder = self._blinder
        return "\n\n".join(blinder.names(part) if asking else blinder.text(part) for asking, part in parts)
