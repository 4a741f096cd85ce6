"""The checks that a case must pass if a model wrote it. Each yields the reasons for rejecting it."""
