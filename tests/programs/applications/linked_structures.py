"""Trees, tries, linked lists and graphs of objects, whose depth depends on data."""

import copy
import heapq
import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import torch
from case import case

NUMBERS = [([3, 1, 2],), ([5, 9, 7, 7, 1, 0],), ([4],), (list(range(40, 0, -3)),)]


class Link:
    def __init__(self, value, following=None):
        self.value, self.following = value, following


@case(lambda: [*NUMBERS, ([],)], reach="native")
def reversed_in_place(values):
    head = None
    for value in values:
        head = Link(value, head)
    before = None
    while head is not None:
        head.following, before, head = before, head, head.following
    found = []
    while before:
        found.append(before.value)
        before = before.following
    return found


@case(lambda: [(4, 1), (6, 2), (1, 3), (41, 3)], reach="native")
def ring_of_survivors(count, step):
    first = last = Link(0)
    for number in range(1, count):
        node = Link(number)
        last.following = node
        last = node
    last.following = first
    while last.following is not last:
        for _ in range(step - 1):
            last = last.following
        last.following = last.following.following
    return last.value


@dataclass
class Branch:
    key: int
    left: "Branch | None" = None
    right: "Branch | None" = None


def _inserted(node, key):
    if node is None:
        return Branch(key)
    if key < node.key:
        node.left = _inserted(node.left, key)
    else:
        node.right = _inserted(node.right, key)
    return node


def _height(node):
    return 0 if node is None else 1 + max(_height(node.left), _height(node.right))


@case(lambda: NUMBERS, reach="native")
def search_tree(values):
    root, waiting, ordered = None, [], []
    for value in values:
        root = _inserted(root, value)
    twin, node = copy.copy(root), root
    twin.key = -1
    while waiting or node is not None:
        while node is not None:
            waiting.append(node)
            node = node.left
        node = waiting.pop()
        ordered.append(node.key)
        node = node.right
    return ordered, _height(root), twin.left is root.left, twin is root


class TrieNode:
    def __init__(self):
        self.children = {}

    def add(self, word):
        node = self
        for letter in word:
            if letter not in node.children:
                node.children[letter] = TrieNode()
            node = node.children[letter]
        node.word = word


@case(
    lambda: [(["a", "ab"], "abc"), (["cat", "car", "c"], "carcat"), ([""], "x"), (["xy"], "xxy")],
    reach="native",
)
def longest_matches(words, text):
    root, found = TrieNode(), []
    for word in words:
        root.add(word)
    for start in range(len(text)):
        node, best = root, ""
        for letter in text[start:]:
            node = node.children.get(letter)
            if node is None:
                break
            best = getattr(node, "word", best)
        found.append(best)
    return found


class Visit:
    def __init__(self, state, parent=None):
        self.state, self.parent = state, parent
        self.children = []
        self.count, self.total = 0, 0.0

    def score(self):
        bonus = math.sqrt(2 * math.log(self.parent.count) / self.count) if self.count else math.inf
        return self.total / max(self.count, 1) + bonus


@case(lambda: [(torch.randn(3, 4).double(), n) for n in (3, 9, 0, 60)], reach="native")
def tree_search(moves, rounds):
    root = Visit(torch.zeros_like(moves[0]))
    for _ in range(rounds):
        node = root
        while node.children:
            node = max(node.children, key=Visit.score)
        node.children = [Visit(node.state + move, node) for move in moves]
        reward = float(torch.tanh(node.state.sum()))
        while node is not None:
            node.count += 1
            node.total += reward
            node = node.parent
    return [child.count for child in root.children], root.total


@dataclass(order=True)
class Merge:
    weight: float
    symbol: int = field(default=-1, compare=False)
    parts: list = field(default_factory=list, compare=False)


@case(lambda: [(np.random.rand(n),) for n in (3, 5, 1, 20)], reach="native")
def code_lengths(weights):
    queue = [Merge(float(weight), symbol) for symbol, weight in enumerate(weights)]
    heapq.heapify(queue)
    while len(queue) > 1:
        first, second = heapq.heappop(queue), heapq.heappop(queue)
        heapq.heappush(queue, Merge(first.weight + second.weight, parts=[first, second]))
    lengths, waiting = np.zeros(len(weights), int), deque([(queue[0], 0)])
    while waiting:
        node, depth = waiting.popleft()
        if node.symbol >= 0:
            lengths[node.symbol] = depth
        waiting.extend((part, depth + 1) for part in node.parts)
    return lengths


class Town:
    def __init__(self, number):
        self.number, self.roads = number, []


@case(lambda: [(n, np.random.randint(0, n, (n, 2))) for n in (3, 6, 1, 30)], reach="native")
def reachable_towns(count, roads):
    towns = [Town(number) for number in range(count)]
    for a, b in roads:
        towns[a].roads.append(towns[b])
        towns[b].roads.append(towns[a])
    seen, waiting = {towns[0]}, [towns[0]]
    while waiting:
        for town in waiting.pop().roads:
            if town not in seen:
                seen.add(town)
                waiting.append(town)
    return sorted(town.number for town in seen)


class Leaf:
    def __init__(self, mean):
        self.mean = mean

    def predict(self, x):
        return self.mean


class Split:
    def __init__(self, cut, below, above):
        self.cut, self.below, self.above = cut, below, above

    def predict(self, x):
        return (self.below if x <= self.cut else self.above).predict(x)


def _fitted(xs, ys):
    if len(xs) <= 2:
        return Leaf(ys.mean())
    cut = np.median(xs)
    low = xs <= cut
    return Split(cut, _fitted(xs[low], ys[low]), _fitted(xs[~low], ys[~low]))


@case(lambda: [tuple(np.random.rand(3, n)) for n in (4, 7, 1, 50)], reach="native")
def regression_tree(xs, ys, queries):
    tree = _fitted(xs, ys)
    return np.array([tree.predict(x) for x in queries], float)


@case(lambda: [(["a", "ab"], "a"), (["cat", "car"], "ca"), ([""], ""), (["xy"], "z")], "native")
def trie_of_dicts(words, prefix):
    root = {}
    for word in words:
        node = root
        for letter in word:
            node = node.setdefault(letter, {})
        node["$"] = True
    node = root
    for letter in prefix:
        if letter not in node:
            return False, 0
        node = node[letter]
    return "$" in node, len(node)


def _grown(values):
    if len(values) == 1:
        return {"value": values[0]}
    middle = len(values) // 2
    return {"cut": values[middle], "low": _grown(values[:middle]), "high": _grown(values[middle:])}


@case(lambda: [(np.sort(np.random.rand(n)).tolist(), 0.4) for n in (2, 5, 1, 30)], "native")
def tree_of_dicts(values, wanted):
    node, depth = _grown(values), 0
    while "value" not in node:
        node = node["low"] if wanted < node["cut"] else node["high"]
        depth += 1
    return float(node["value"]), depth, isinstance(node, dict)
