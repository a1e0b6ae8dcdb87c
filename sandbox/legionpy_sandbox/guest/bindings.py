"""Which name a piece of syntax binds."""

import ast


def name_bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name):
            return name
        case ast.alias(name, alias):
            return alias or name.partition(".")[0]
    # Definitions, `except ... as`, captures in patterns, and type parameters.
    bound = getattr(node, "name", None) or getattr(node, "rest", None)
    return bound if isinstance(bound, str) else None
