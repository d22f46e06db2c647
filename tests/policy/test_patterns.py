from fnmatch import fnmatchcase

from hypothesis import given, settings
from hypothesis import strategies as st

from exitgate.policy.rules import parse_rule


def naive(globs, segments):
    if not globs:
        return not segments
    if globs[0] == "**":
        return any(naive(globs[1:], segments[skip:]) for skip in range(len(segments) + 1))
    fits = bool(segments) and fnmatchcase(segments[0], "?*" if globs[0] == "*" else globs[0])
    return fits and naive(globs[1:], segments[1:])


def matches(rule, path):
    return parse_rule(rule, "allow", None, 1).patterns[0].matches(path.split("/"))


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from(["a", "b", "*", "**", "**", "a*", "*b", "a*a", "*a*b*"]), min_size=1, max_size=5
    ),
    st.lists(st.sampled_from(["a", "b", "ab", "aa", "ba", ""]), min_size=1, max_size=5),
)
def test_the_matcher_agrees_with_a_naive_one(globs, segments):
    if globs != ["**"]:
        assert matches("/" + "/".join(globs), "/" + "/".join(segments)) == naive(globs, segments)


def test_hostile_paths_that_would_stall_a_backtracking_matcher_get_an_answer():
    assert not matches("/**/a/**/a/**/a/**/b/**", "/a" * 32000)
    assert not matches("/*a*a*a*a*b*", "/" + "a" * 64000)
