"""Trees and other linked structures, of a depth known only at run time, as results."""

import pytest

import tensorscript as ts


def halves(items):
    if len(items) <= 1:
        return {"leaf": items}
    node = {
        "spare": 0,
        "left": halves(items[: len(items) // 2]),
        "right": halves(items[len(items) // 2 :]),
    }
    del node["spare"]
    return node


def test_a_tree_of_dicts(tmp_path):
    ts.compile(halves, [([1, 2],), ([3],)]).save(tmp_path / "tree.tsa")
    for run in ts.script(halves), ts.load(tmp_path / "tree.tsa"):
        for count in 1, 2, 7:
            assert run(list(range(count))) == halves(list(range(count)))


class Link:
    def __init__(self, value, before):
        self.value, self.before = value, before


def ring(count):
    first = last = Link(0, None)
    for value in range(1, count):
        last = Link(value, last)
    first.before, last.is_last = last, True
    return last, first


@pytest.mark.parametrize("count", [1, 3, 2000])
def test_objects_keep_their_identities(count):
    last, first = ts.script(ring)(count)
    assert first.before is last and last.is_last
    values, at = [], last
    for _ in range(count):
        values.append(at.value)
        at = at.before
    assert at is last and values == list(range(count))[::-1]
    assert hasattr(first, "is_last") == (count == 1)
