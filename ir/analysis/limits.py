"""How large and how deep a graph may be. Passes and back ends recurse into regions."""

from xdsl.ir import Operation

from tensorscript.ir.locations import error_at

MOST_NESTED_REGIONS = 100
MOST_OPERATIONS = 1_000_000


def require_manageable(module: Operation) -> None:
    # The module's and the function's own regions do not count.
    pending, count = [(module, -2)], 0
    while pending:
        op, depth = pending.pop()
        count += 1
        if depth > MOST_NESTED_REGIONS:
            raise error_at(
                op,
                f"branches and loops nest more than {MOST_NESTED_REGIONS} deep, counting those "
                "in the functions that they call",
                "Flatten them with `elif` or early returns, or write the levels as one loop.",
            )
        if count > MOST_OPERATIONS:
            raise error_at(
                op,
                f"the program has more than {MOST_OPERATIONS:,} operations",
                "Compile it in parts, or write what repeats as a loop over `range`.",
            )
        for region in op.regions:
            pending += [(inner, depth + 1) for block in region.blocks for inner in block.ops]
