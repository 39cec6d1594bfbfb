"""Brings the sentence that a question asks for, such as the median, into a finding's conclusion."""

from fabsleuth.agent.verify.reading import sentences
from fabsleuth.core.run import Evidence


def with_details_first(evidence: Evidence, details: list[str], in_one_sentence: bool) -> Evidence:
    """A copy for the answer. Where several findings lead, only the first sentence of each does."""
    summary = evidence.finding.summary
    # A numbered list keeps its order.
    if not details or "\n" in summary.replace("\n\n", ""):
        return evidence
    first, *rest = paragraphs = [sentences(text) for text in summary.split("\n\n") if text.strip()]
    for detail in details:
        holding = ((texts, text) for texts in paragraphs for text in texts if detail.lower() in text.lower())
        texts, text = next(holding, (first, first[0]))
        if text is first[0] or (texts is first and not in_one_sentence):
            continue
        texts.remove(text)
        if in_one_sentence:
            opening = text[0].lower() if text.startswith(("The ", "That ", "It ", "Its ")) else text[0]
            first[0] = f"{first[0].rstrip('.')}; {opening}{text[1:]}"
        else:
            first.insert(1, text)
    summary = "\n\n".join(" ".join(texts) for texts in (first, *rest) if texts)
    return evidence.model_copy(update={"finding": evidence.finding.model_copy(update={"summary": summary})})
