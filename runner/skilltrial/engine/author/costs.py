"""Estimates what an author's jobs cost, from assumed token counts and the model's price."""

from skilltrial.engine.author.jobs import Job, TextJob
from skilltrial.engine.estimate import CostRange
from skilltrial.models.providers.access import ModelAccess
from skilltrial_core.records.bundle import Tokens

# The assumed number of model calls, and the tokens of each call, for a cheap and for an expensive job. Each
# call is priced alone, because a long prompt costs more per token.
_AGENT_JOB = (
    (5, Tokens(input=300, output=600, cache_read=12_000, cache_write=4_000)),
    (60, Tokens(input=500, output=1_000, cache_read=70_000, cache_write=2_500)),
)
_TEXT_JOB = ((1, Tokens(input=500, output=100)), (1, Tokens(input=12_000, output=4_000)))


def job_cost(access: ModelAccess | None, job_type: type[Job]) -> CostRange | None:
    """Return the lowest and the highest likely cost of one job, or None if the model has no known price."""
    pricing = access.pricing if access else None
    if pricing is None:
        return None
    (few_calls, few_tokens), (many_calls, many_tokens) = _TEXT_JOB if job_type is TextJob else _AGENT_JOB
    low, high = pricing.cost(few_tokens), pricing.cost(many_tokens)
    return None if low is None or high is None else (few_calls * low, many_calls * high)
