"""Every tensor within a call's reach is found once, under a path that a message can show."""

import functools
import types

import pytest
import torch
from helpers import codes

import gpubench
from gpubench.checks.find_tensors import MOST_DEPTH, MOST_OBJECTS, TensorSearch, is_closure_path, reachable_tensors


def paths(**roots):
    return list(reachable_tensors(roots))


def test_a_tensor_keeps_the_first_path_to_it():
    shared = torch.ones(1)
    holder = types.SimpleNamespace(own=torch.ones(1), shared=shared)
    holder.itself = holder
    assert paths(args=({"x": shared, 7: torch.ones(1)}, holder)) == ["args[0]['x']", "args[0][1]", "args[1].own"]


def test_modules_give_their_unregistered_tensors_too():
    model = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False))
    model.scale, model[0].cache = torch.ones(1), torch.ones(1)
    assert paths(closure=model) == ["closure.0.weight", "closure.scale", "closure.0.cache"]


def test_closures_defaults_and_partials_are_entered():
    captured, default = torch.ones(1), torch.ones(1)
    function = functools.partial(lambda x, y=default: captured, torch.ones(1))
    assert paths(closure=function) == ["closure.captured", "closure.defaults[0][0]", "closure.args[0]"]


def test_the_leaves_behind_a_result_count_as_part_of_the_closure():
    leaf = torch.ones(1, requires_grad=True)
    found = reachable_tensors({"args": (leaf.sin(),)})
    (path,) = [path for path, tensor in found.items() if tensor is leaf]
    assert is_closure_path(path)


class Node:
    def __init__(self, following):
        self.following = following


def chain(length, end):
    return functools.reduce(lambda following, _: Node(following), range(length), end)


def test_plain_data_of_any_size_hides_nothing():
    vocabulary = [[number, {"text": str(number)}] for number in range(MOST_OBJECTS)]
    search = TensorSearch({"args": (vocabulary, torch.ones(1))})
    assert (list(search.tensors), search.gave_up) == (["args[1]"], None)


def test_one_tensor_in_much_plain_data_is_found():
    assert paths(args=[*([number] for number in range(5000)), [torch.ones(1)]]) == ["args[5000][0]"]


def test_a_large_container_that_holds_itself_is_searched_once():
    container = []
    container += [container] * 5000
    assert paths(args=(container, torch.ones(1))) == ["args[1]"]


def test_the_users_own_objects_are_followed_far():
    assert paths(args=chain(20, torch.ones(1))) == ["args" + ".following" * 20]


def test_a_search_that_gives_up_says_where_and_still_finds_what_lies_beside():
    many = [Node(None) for _ in range(MOST_OBJECTS)]
    search = TensorSearch({"args": (many, torch.ones(1)), "closure": Node(torch.ones(1))})
    assert list(search.tensors) == ["args[1]", "closure.following"]
    assert search.gave_up == f"at args[0][{MOST_OBJECTS - 2}], after 100,000 objects"


@pytest.mark.parametrize(("length", "expected"), [(20, "mutates-inputs"), (MOST_DEPTH + 1, "unchecked")])
def test_a_row_whose_tensors_were_not_all_found_is_unchecked(length, expected):
    def doubles(node):
        while isinstance(node, Node):
            node = node.following
        return node.mul_(2)

    (row,) = gpubench.measure(gpubench.Case(doubles, (chain(length, torch.ones(8)),)), device="cpu", samples=1)
    assert codes(row) & {"mutates-inputs", "unchecked"} == {expected}
