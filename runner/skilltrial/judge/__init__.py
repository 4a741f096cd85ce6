"""The blind judge of a pair."""

from skilltrial.judge.messages import MessagesJudge

__all__ = ["MessagesJudge"]
