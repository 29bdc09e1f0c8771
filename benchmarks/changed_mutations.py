"""Mutate optax's source, and count the tests whose results change but whose fingerprints do not."""

import ast
import copy
import json
import os
import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from _fingerprints import changed, simulate
from _measure import goal

from support import optax

MUTATIONS, TESTS_EACH, LONGEST_SECONDS = int(os.environ.get("MUTATIONS", "200")), 4, 3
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


def main(project: Path) -> None:
    def run(name: str, *tests: str, **env: str) -> dict[str, dict]:
        (file := project.parent / "results.json").write_text("{}")
        plugins = ("-p", "seeded_sample", "-p", "device_results")
        env |= {"RESULTS": str(file), "ACCELCI_TEST_TIMEOUT": "120"}
        records, results = (
            simulate(project, name, *plugins, *tests, **env),
            json.loads(file.read_text()),
        )
        return {test: record | results.get(test, {}) for test, record in records.items()}

    base, users = run("base", ONE_IN="12", WITH_LINES="1"), defaultdict(list)
    for name, test in base.items():
        if test["fingerprint"] and test["seconds"] < LONGEST_SECONDS:
            for file, line in test.get("lines", ()):
                users[file, line].append(name)
    possible = [
        (file, node, *mutant)
        for file in sorted({file for file, _ in users if not file.endswith("_test.py")})
        for node in ast.walk(ast.parse((project / file).read_bytes()))
        if (file, getattr(node, "lineno", 0)) in users
        for mutant in mutants(node)
    ]
    print(f"{len(base)} tests in the sample; {len(possible)} mutations of lines that they run")
    generator, counts = random.Random(0), Counter[str]()
    for file, node, kind, mutant in generator.sample(possible, MUTATIONS):
        source, running = (project / file).read_bytes(), users[file, node.lineno]
        tests = generator.sample(running, min(TESTS_EACH, len(running)))
        (project / file).write_bytes(with_mutant(source, node, mutant))
        head = run("head", *tests, ONE_IN="1", PYTHONDONTWRITEBYTECODE="1")
        (project / file).write_bytes(source)
        selected = changed(project, "base", "head")
        for name in tests:
            old, new = base[name], head.get(name, {})
            effect = "results" if new.get("results") != old["results"] else "nothing"
            effect = "outcome" if new.get("outcome") != old["outcome"] else effect
            is_selected = selected is None or name not in head or name in selected
            counts[f"{effect} changed, {'selected' if is_selected else 'left out'}"] += 1
            if effect != "nothing" and not is_selected:
                counts["missed"] += 1
                print(f"MISSED {name}")
        print(f"{file}:{node.lineno}, {kind}: {dict(counts)}", flush=True)
    goal("Tests missed", counts["missed"], at_most=0)


with tempfile.TemporaryDirectory() as scratch:
    main(optax.unpack(Path(scratch)))
