"""The rows of several annotators for one image, as one entry with the majority's label."""

from collections import Counter, defaultdict

from datamodules.discovery.listing import Entry, Votes


def agreement_rates(ballots: list[Votes]) -> dict[str, float]:
    """How often each annotator gives the label that another gave the same image."""
    agreed, compared = Counter[str](), Counter[str]()
    for votes in ballots:
        counts = Counter(label for _, label in votes)
        for annotator, label in votes:
            agreed[annotator] += counts[label] - 1
            compared[annotator] += len(votes) - 1
    return {annotator: (agreed[annotator] + 1) / (n + 2) for annotator, n in compared.items()}


def majorities(ballots: list[Votes]) -> list[str]:
    """Each image's commonest label. A tie goes to the annotators who agree with others most."""
    rates, labels = agreement_rates(ballots), []
    for votes in ballots:
        support = defaultdict(list)
        for annotator, label in sorted(votes):
            support[label].append(rates[annotator])
        labels.append(max(support.items(), key=lambda pair: (len(pair[1]), sum(pair[1])))[0])
    return labels


def with_votes_counted(entries: list[Entry]) -> list[Entry]:
    rows = defaultdict(list)
    for entry in entries:
        if entry.votes:
            rows[entry.path, entry.split].append(entry)
    # A row that is repeated exactly is one vote.
    ballots = [tuple(sorted({entry.votes[0] for entry in same})) for same in rows.values()]
    counted = [
        next(entry for entry in same if entry.label == label)._replace(votes=votes)
        for same, votes, label in zip(rows.values(), ballots, majorities(ballots), strict=True)
    ]
    return [entry for entry in entries if not entry.votes] + counted
