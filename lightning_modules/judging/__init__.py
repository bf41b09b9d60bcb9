"""Judging labels by fixed features. docs/probe.md gives the reason for each step."""
