"""Finds what may be a condition and that nothing has read. A figure is not given as if it held."""

from fabsleuth.agent.link.text import COUNT, LOST_TO, READ, Reading

_THINGS = "lots|batches|wafers|dies|parts|units|devices|chips|splits|runs"
# "No. 1" and a time of day are no conditions.
_NOT_COUNTED = r"(?:no\.?|number|#|top) ?"
_NOT_COUNTING = r" ?(?:[ap]m|o'clock|min(?:ute)?s?|things|questions|figures|numbers|decimals?)|[):]|\. \w+"


def leftovers(reading: Reading) -> list[str]:
    """As they are written in the question."""
    words, found = reading.words, []
    for number in reading.find(
        rf"(?<![.,-])(?:(?:part|die|unit|row|column) )?(?!one\b)(?:\d+\.\d+|{COUNT})(?: ?%| (?:{_THINGS}))?"
    ):
        is_listed = reading.before(number.start(), r"(?:these|those|the|all|both|our) ")
        if not (is_listed or reading.before(number.start(), _NOT_COUNTED)):
            found += [] if reading.after(number.end(), _NOT_COUNTING) else [number]
    found += reading.find(rf"{words['regions']}|[xy](?: coordinates?)?(?= ?{READ})")
    for kind in reading.find(rf"(?:of|for|on|in|among|across) (?:(?:the|our|all) )+([a-z-]+) (?:{_THINGS})"):
        is_ranked = "order" in reading.slots or {"below", "above"} & reading.slots.keys()
        found += [] if is_ranked or words.has("unselective", kind[1]) else [kind]
    for event in reading.find(r"(?:after|before|during|post|pre)[ -](?:the )?([a-z]+(?:-[a-z]+)?)"):
        is_known = reading.vocabulary.is_everyday(event[1]) or event[1].casefold() in words.vocabulary
        found += [] if is_known or event[1].lower().startswith(("re", "test", "prob")) else [event]
    found += reading.find(rf"{words['uncounted']}|{words['set_aside']}|(?:not|non|no)(?=[ -]{READ})")
    found += reading.find(r"(?:thir|for|fif|six|seven|eigh|nine)ty(?:[ -]\w+)?")
    found += reading.find(rf"{LOST_TO}(?!the|each|which|what|fail|reject|bad|good|bin|test|hard|soft)[a-z]+")
    texts = dict.fromkeys(match[0] for match in found)
    by = reading.slots.get("by", [])
    if by[1:] and "order" in reading.slots and reading.first("each|every|per"):
        # One ranking is made of all groups, not one within each.
        texts[f"for each {by[-1].replace('_', ' ')}"] = None
    return [text for text in texts if not any(text in known for known in reading.unread)]
