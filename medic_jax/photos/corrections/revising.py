"""Rewrites a pair's findings by what a memory makes of its candidates."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from medic_jax.captioning.regions import Box
from medic_jax.photos.corrections.candidates import Candidate, Surveyed
from medic_jax.photos.corrections.memory import BUILT_IN, Memory, Verdict
from medic_jax.photos.corrections.wording import Worded
from medic_jax.photos.describing import Group
from medic_jax.photos.finding import Change, joined
from medic_jax.photos.results import Findings
from medic_jax.photos.sentences import Clause, Thing
from medic_jax.text.taxonomy import NO_CHANGE

_Found = tuple[Change, Clause]


def revise(surveyed: Surveyed, memory: Memory) -> Findings:
    findings, candidates = surveyed.findings, surveyed.candidates
    if not memory.knows(surveyed.scene):
        return findings
    verdicts, kept = memory.read(candidates), list[_Found]()
    for candidate, verdict in zip(candidates, verdicts, strict=True):
        if verdict.types:
            change = _change(candidate, verdict)
            if candidate.clause or not any(_lies_in(candidate.box, other) for other, _ in kept):
                kept.append(
                    (change, _worded(_clause(candidate, change, verdict), verdict.template, memory))
                )
    groups: dict[Hashable, list[_Found]] = {}
    own = {id(group.clause) for group in findings.groups}
    for change, clause in _join_moves(kept, memory):
        alike = clause.type, clause.old.noun, clause.new.noun, clause.text, clause.label
        groups.setdefault(id(clause) if id(clause) in own else alike, []).append((change, clause))
    return dataclasses.replace(
        findings,
        groups=sorted(
            map(_group, groups.values()), key=lambda x: -sum(y.weight for y in x.changes)
        ),
        doubt=max((x.probability for x in verdicts), default=findings.doubt),
        unrelated=0.0 if groups else findings.unrelated,
        nothing=memory.phrases.get(NO_CHANGE, findings.nothing),
    )


def _lies_in(box: Box, change: Change) -> bool:
    centre, boxes = np.mean(np.reshape(box, (2, 2)), 0)[None], np.reshape(change.boxes, (2, 2, 2))
    return bool(((boxes[:, 0] <= centre) & (centre <= boxes[:, 1])).all(1).any())


def _change(candidate: Candidate, verdict: Verdict) -> Change:
    types, probability = verdict.types or {}, verdict.probability
    change = dataclasses.replace(candidate.change, probability=probability, types=types)
    if verdict.margin is None or change.type == "move":
        return change
    box = np.add(candidate.box, np.repeat([-1, 1], 2) * max(verdict.margin, 0)).clip(0, 1)
    return dataclasses.replace(change, boxes=(tuple(box.tolist()),) * 2)


def _clause(candidate: Candidate, change: Change, verdict: Verdict) -> Clause:
    """It is the network's own clause, the same object, unless the memory differs from it."""
    clause = own = candidate.clause or Clause(None, Thing(), Thing(), ())
    if change.type != candidate.change.type or (verdict.is_known and not own.type):
        clause = Clause(change.type, own.old, own.new, ())
    shown = change.type not in ("add", "move", "texture"), change.type != "drop"
    old, new = (
        Thing(noun or thing.noun, thing.color) if is_shown else Thing()
        for thing, noun, is_shown in zip((own.old, own.new), verdict.nouns, shown, strict=True)
    )
    is_read = own.text or own.label  # What was read needs no other name.
    if clause is own and (is_read or not any(verdict.nouns) or (old, new) == (own.old, own.new)):
        return own
    return dataclasses.replace(clause, old=old, new=new)


def _worded(clause: Clause, template: str, memory: Memory) -> Clause:
    """Writing that was read is quoted in the usual way, unless its type is the user's own."""
    if not (template and clause.type) or (
        clause.type in BUILT_IN and (clause.text or clause.label)
    ):
        return clause
    return Worded(**vars(clause), template=template, phrases=memory.phrases)


def _join_moves(found: Sequence[_Found], memory: Memory) -> list[_Found]:
    """If the only thing of some name left one place and came to another, it moved."""
    left = dict(enumerate(found))
    for noun in {clause.noun for _, clause in found} & memory.nouns:
        gone, come = (
            [n for n, (x, said) in left.items() if (x.type, said.noun) == (kind, noun)]
            for kind in ("drop", "add")
        )
        if len(gone) == len(come) == 1:
            (start, _), (end, said) = left.pop(gone[0]), left[come[0]]
            move = Clause("move", Thing(), said.new, (), origin=start.box)
            left[come[0]] = joined(start, end), _worded(move, memory.usual_template("move"), memory)
    return list(left.values())


def _group(members: Sequence[_Found]) -> Group:
    changes = tuple(change for change, _ in members)
    clause = dataclasses.replace(members[0][1], boxes=tuple(change.box for change in changes))
    return Group(changes, clause)
