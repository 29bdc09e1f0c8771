"""Mutate optax's source, and count the tests whose results change but whose fingerprints do not."""

import ast
import copy
import json
import os
import random
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from _fingerprints import changed, simulate
from _measure import goal

from support import optax

MUTATIONS, TESTS_EACH, LONGEST_SECONDS, ONE_IN = 200, 4, 3, "15"
OTHER_OPERATOR = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
}


def mutants(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    def with_fields(**fields: object) -> ast.AST:
        vars(mutant := copy.copy(node)).update(fields)
        return mutant

    match node:
        case ast.BinOp(left, op, right) if type(op) in OTHER_OPERATOR:
            yield "operator", with_fields(op=OTHER_OPERATOR[type(op)]())
            yield "operands swapped", with_fields(left=right, right=left)
        case ast.Compare(ops=[op]) if type(op) in OTHER_OPERATOR:
            yield "comparison", with_fields(ops=[OTHER_OPERATOR[type(op)]()])
        case ast.Constant(bool(value)):
            yield "constant", ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            yield (
                "constant",
                ast.Constant(value + 1 if type(value) is int else value * 1.001 + 1e-6),
            )
        case ast.Call(args=[first, second, *others]):
            yield "arguments swapped", with_fields(args=[second, first, *others])


def with_mutant(source: bytes, node: ast.expr, mutant: ast.AST) -> bytes:
    lines = source.splitlines(keepends=True)
    start = len(b"".join(lines[: node.lineno - 1])) + node.col_offset
    end = len(b"".join(lines[: node.end_lineno - 1])) + node.end_col_offset
    return source[:start] + f"({ast.unparse(mutant)})".encode() + source[end:]


def run(project: Path, name: str, *tests: str, **env: str) -> dict[str, dict]:
    """Return each test's record, with its results and its lines."""
    (file := project.parent / f"{name}.jsonl").write_text("")
    env |= {"RESULTS": str(file), "ACCELCI_TEST_TIMEOUT": "120"}
    env |= {"ONE_IN": ONE_IN, "ONLY": "\n".join(tests)}
    records = simulate(project, name, "-p", "seeded_sample", "-p", "device_results", **env)
    results = dict(map(json.loads, file.read_text().splitlines()))
    return {test: record | results.get(test, {}) for test, record in records.items()}


class Mutation(NamedTuple):
    file: str
    node: ast.expr
    kind: str
    mutant: ast.AST
    tests: list[str]


def draw(project: Path, base: dict[str, dict]) -> list[Mutation]:
    """Sample mutations of covered lines, each with a few covering tests and one random test."""
    users, generator = defaultdict(list), random.Random(0)
    for name, test in base.items():
        for file, line in test.get("lines", ()):
            users[file, line].append(name)

    def some_of(tests: list[str]) -> list[str]:
        drawn = generator.sample(tests, min(TESTS_EACH, len(tests)))
        return sorted({*drawn, generator.choice(list(base))})

    possible = [
        Mutation(file, node, *mutant, some_of(tests))
        for file in sorted({file for file, _ in users if not file.endswith("_test.py")})
        for node in ast.walk(ast.parse((project / file).read_bytes()))
        if (tests := users.get((file, getattr(node, "lineno", 0))))
        for mutant in mutants(node)
    ]
    print(f"{len(possible)} mutations of lines that these tests run")
    return generator.sample(possible, MUTATIONS)


def try_out(project: Path, base: dict[str, dict], number: int, mutation: Mutation) -> Counter[str]:
    own = shutil.copytree(project, project.with_name(f"mutant-{number}"))
    path, name, counts = own / mutation.file, f"head-{number}", Counter[str]()
    path.write_bytes(with_mutant(path.read_bytes(), mutation.node, mutation.mutant))
    head, selected = run(own, name, *mutation.tests), changed(own, "base", name)
    shutil.rmtree(own)
    for test in mutation.tests:
        old, new = base[test], head.get(test, {})
        effect = "results" if new.get("results") != old["results"] else "nothing"
        effect = "outcome" if new.get("outcome") != old["outcome"] else effect
        is_broken = selected is None or test not in head
        verdict = "not whole" if is_broken else selected.get(test, "left out")
        counts[f"{effect} changed, {verdict}"] += 1
    print(f"{mutation.file}:{mutation.node.lineno}, {mutation.kind}: {dict(counts)}", flush=True)
    return counts


def steady_tests(project: Path) -> dict[str, dict]:
    """Return the quick tests that count as unchanged in a copy with no mutation.

    Any other is selected whatever a mutation does, so it could never show a miss.
    """
    base = run(project, "base", WITH_LINES="1")
    quick = [name for name, test in base.items() if test["seconds"] < LONGEST_SECONDS]
    run(own := shutil.copytree(project, project.with_name("copy")), "control", *quick)
    selected = changed(own, "base", "control")
    assert selected is not None
    print(f"{len(base)} tests, {len(quick)} quick; with no mutation: {Counter(selected.values())}")
    return {name: base[name] for name in quick if name not in selected}


def main(project: Path) -> None:
    base = steady_tests(project)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        each = pool.map(lambda pair: try_out(project, base, *pair), enumerate(draw(project, base)))
        counts = sum(each, Counter[str]())
    print(dict(sorted(counts.items())))
    missed = counts["results changed, left out"] + counts["outcome changed, left out"]
    goal("Tests missed", missed, at_most=0)


with tempfile.TemporaryDirectory() as scratch:
    main(optax.unpack(Path(scratch)))
