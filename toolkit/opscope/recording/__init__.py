"""Traces: what a run did, event by event, and the questions that it can answer."""
