import re

import pytest

from exitgate.credentials.placeholders import placeholders
from exitgate.errors import UserError
from exitgate.policy.secrets import EnvSource, SecretSpec

KEY = bytes(range(32))


def made(name="TOKEN", key=KEY, variable="V", **shape):
    return placeholders({name: SecretSpec(name, EnvSource(variable), **shape)}, key)[name]


def test_the_derivation_never_changes():
    assert made() == "exitgate_nIVTCPUj4SRs9FoMQrefcnXEMnEgdHeN"
    assert made("GITHUB_TOKEN", prefix="ghp_", length=40) == "ghp_mHSHkhwWvAfdUDnu7o4vbDw2qyyJwMuKqWKD"


def test_a_placeholder_depends_on_the_key_and_the_name_but_not_on_the_source():
    assert len({made(), made("OTHER"), made(key=bytes(32))}) == 3
    assert made(variable="ELSEWHERE") == made()


@pytest.mark.parametrize(
    ("shape", "pattern"),
    [
        ({"prefix": "sk-ant-"}, r"sk-ant-[A-Za-z0-9]{32}"),
        ({"prefix": ""}, r"[A-Za-z0-9]{32}"),
        ({"prefix": "sk-", "length": 164}, r"sk-[A-Za-z0-9]{161}"),
        ({"length": 40}, r"exitgate_[A-Za-z0-9]{31}"),
        ({"length": 20}, r"[A-Za-z0-9]{20}"),
        ({"placeholder": "fixed-stand-in"}, r"fixed-stand-in"),
    ],
)
def test_a_placeholder_has_the_declared_shape(shape, pattern):
    assert re.fullmatch(pattern, made(**shape))


def test_a_length_that_leaves_little_to_guess_is_refused():
    with pytest.raises(UserError, match=r"TOKEN .* at least 20"):
        made(prefix="ghp_", length=19)


def test_two_secrets_cannot_share_a_placeholder_in_any_case():
    specs = {name: SecretSpec(name, EnvSource(name), placeholder=f"stand-in-{name}") for name in ("a", "A")}
    with pytest.raises(UserError, match="a and A have the same placeholder"):
        placeholders(specs, KEY)
