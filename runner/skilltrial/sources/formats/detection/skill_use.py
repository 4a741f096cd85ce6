"""Recognise the parts of an eval that only ask whether the skill was used.

A run forces the agent to load the skill on the arms that have it. So such a criterion would tell the judge
which arm made which result, and it would favour the skill whatever the agent did.
"""

import re
from collections.abc import Collection

# These are compiled on first use, because `list` imports this module and seldom needs them.
_SKILL_MENTION = (
    r"\S*skill\.md\b|\b(?:references|scripts)/\S+"
    r"|(?:[`'\"/]*[\w:-]+[`'\"]* )?(?:sub-?)?skills?\b(?:['\u2019]s)?"
)
_USE_VERB = (
    r"us(?:e|es|ed|ing|age)|utili[sz]\w+|load\w*|invo[kc]\w+|trigger\w*|activat\w+|read(?:s|ing)?|consult\w*"
    r"|call(?:s|ed)?|follow\w*|fire[sd]?|appl(?:y|ies|ied)|open(?:s|ed)?|select\w*|pick\w*|leverag\w+|r[au]ns?"
)
_SKILL_IN_TOOL_CALL = r"\bSkill\b|\"skill\\?\"|SKILL\\?\.md|skills\\?/"
_FILLER_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the this that its it is are was were be been has have had do does did not no never should must
        will would and or by of to in on at for from with as before after first then up agent assistant model
        claude ai response answer output run task request tool file files instructions guidance workflow
        correct correctly proper properly appropriate appropriately right actually successfully automatically
        relevant expected provided available bundled answering responding starting proceeding work least once
        check checks verify ensure confirm whether evidence shows skill skills md""",
    )
)


def only_asks_about_skill_use(criterion: str, aliases: Collection[str]) -> bool:
    """Decide whether a criterion asks only if the skill was used, as in "The agent loads the skill".

    That is so if it mentions the skill, has a verb such as "use", and has at most one other meaningful word.
    """
    text = criterion.lower()[:2000]
    mentioned = [alias for alias in aliases if alias.lower() in text]
    if not mentioned and not any(word in text for word in ("skill", "references/", "scripts/")):
        return False
    for alias in sorted(mentioned, key=len, reverse=True):
        escaped = re.escape(alias.lower())
        # A plain word, such as "pdf", names the skill only when it is written as a command.
        prefix = "[/$]?" if re.search(r"[-_ ]|\.md\Z", alias) else "[/$]"
        text = re.sub(rf"(?<![\w-]){prefix}{escaped}(?![\w-]|\.\w)(?:[`'\"]? skill)?", "the skill", text)
    if not re.search(_SKILL_MENTION, text):
        return False
    verbs = [word for word in re.findall(r"\w+", text) if re.fullmatch(_USE_VERB, word)]
    other_words = [
        word
        for word in re.findall(r"\w+", re.sub(_SKILL_MENTION, " ", text))
        if word not in _FILLER_WORDS and word not in verbs
    ]
    return bool(verbs) and len(other_words) < 2


def looks_for_skill_load(search_text: str, aliases: Collection[str]) -> bool:
    """Decide whether the text that a grader looks for in tool calls names the skill or one of its files."""
    skill_paths = ("references/", *(f"{alias}/" for alias in aliases))
    return bool(re.search(_SKILL_IN_TOOL_CALL, search_text)) or any(
        path in search_text for path in skill_paths
    )


def without_skill_command(prompt: str, aliases: Collection[str]) -> str:
    """Remove the skill's slash command from the start of a prompt, unless nothing else would be left.

    The arm without the skill does not have that command.
    """
    if not aliases or not prompt.startswith(("/", "$")):
        return prompt
    any_alias = "|".join(map(re.escape, aliases))
    return re.sub(rf"\A[/$](?:[\w-]+:)?(?:{any_alias})\s+", "", prompt) or prompt
