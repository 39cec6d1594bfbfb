"""Gets a model's answer and verifies it. Failing sentences go back once, and are then dropped."""

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.names import lab_names
from fabsleuth.agent.opening import Opening
from fabsleuth.agent.planners.loop import situation, whole_sentences
from fabsleuth.agent.planners.observations import clip, summary_of
from fabsleuth.agent.planners.offers import is_small
from fabsleuth.agent.verify import Checked, Verifier
from fabsleuth.core.errors import Unavailable
from fabsleuth.core.run import Claim, Step
from fabsleuth.core.wording import count
from fabsleuth.models.chat import Chat
from fabsleuth.models.messages import Message
from fabsleuth.models.prompts import prompt

# Past about three sentences a small model copies out the evidence, slowly.
SHORT_ANSWER_TOKENS = 80
# A finding that settles the question leads anyway, so a small model gets no rows, and one try.
BRIEF_TOKENS, BRIEF_ANSWER_TOKENS = 150, 44


def conclude(executor: Executor, chat: Chat, opening: Opening, draft: str | None = None) -> list[Claim]:
    """The verified sentences of `draft`, or of an answer that the model now writes from the evidence."""
    evidence, root = executor.run.evidence, executor.lab.root
    if draft is None and (not evidence or executor.limit_reached()):
        return []
    instructions = f"{prompt(root, 'answer')} {intent_brief(executor, opening)}".strip()
    opening.keeps_its_words = draft is None and is_small(chat)
    is_brief = opening.keeps_its_words and opening.settled and _found_nothing_more(executor, opening)
    most: int | None
    if is_brief:
        found = [summary_of(item, BRIEF_TOKENS // len(opening.leading)) for item in opening.leading]
        shown, most = "\n".join([*found, f"Question: {opening.task}"]), BRIEF_ANSWER_TOKENS
    else:
        shown, most = situation(executor, chat, opening.task), SHORT_ANSWER_TOKENS if is_small(chat) else None
    history = [Message("user", shown)]
    if draft is None:
        draft = whole_sentences(chat.send(instructions, history, max_tokens=most))
    checked = verify(executor, draft)
    if checked.failures and evidence and not is_brief and not executor.limit_reached():
        failures = "\n".join(
            f"- {clip(text, 60)} ({why})" for text, why in list(checked.failures.items())[:4]
        )
        history += [
            Message("assistant", clip(draft, 300)),
            Message("user", prompt(root, "retry", failures=failures)),
        ]
        try:
            again = verify(executor, whole_sentences(chat.send(instructions, history, max_tokens=most)))
            checked = again if len(again.facts) >= len(checked.facts) else checked
        except Unavailable as error:
            executor.lab.notice(str(error))
    if checked.failures:
        dropped = count(len(checked.failures), "sentence")
        executor.lab.notice(f"Left out {dropped} of the model's that the evidence does not support.")
    return checked.claims


def _found_nothing_more(executor: Executor, opening: Opening) -> bool:
    known = {item.id for item in (*opening.evidence, *opening.tried)}
    return bool(opening.leading) and all(item.id in known for item in executor.run.evidence)


def intent_brief(executor: Executor, opening: Opening) -> str:
    return prompt(executor.lab.root, f"intent_{opening.intent}") if executor.settings.intent else ""


def verifier(executor: Executor) -> Verifier:
    lab = executor.lab
    return Verifier(executor.run.question, executor.run.evidence, lab_names(lab).identifiers, lab.root)


def verify(executor: Executor, reply: str) -> Checked:
    checked = verifier(executor).check(reply)
    title = f"Checked the reply: {len(checked.claims)} kept, {len(checked.failures)} failed"
    executor.record(Step(kind="verify", title=title, details={"failures": checked.failures}))
    return checked
