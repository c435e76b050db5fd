"""Scoring models and ordering them: the limits, the race, the scores and the advice."""
