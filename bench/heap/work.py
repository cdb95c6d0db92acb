"""Parses and walks the standard library's source, and passes records through JSON."""
import argparse
import ast
import inspect
import json
import sys


def names_in(source):
    return [{"name": node.id, "line": node.lineno}
            for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)]


def main():
    source = inspect.getsource(argparse)
    for _ in range(int(sys.argv[1])):
        json.loads(json.dumps(names_in(source), indent=1))


main()
