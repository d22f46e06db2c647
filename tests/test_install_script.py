"""scripts/install.py gives uv the settings that pip has, and otherwise leaves the job to pip."""

import pytest

from scripts.install import uv_settings


def test_pips_settings_are_translated_in_pips_order():
    listing = r"""
:env:.cert='/env.pem'
download.no-index='true'
global.cert='/global.pem'
global.constraint='/caps.txt'
global.extra-index-url='\nhttps://one.test/\nhttps://two.test/?a=b'
global.find-links='/here /there'
global.index-url='https://global.test/'
global.timeout='60'
install.index-url='https://install.test/'
install.trusted-host='one.test'
"""
    assert uv_settings(listing.strip()) == (
        ["--constraint=/caps.txt"],
        {
            "SSL_CERT_FILE": "/env.pem",
            "UV_DEFAULT_INDEX": "https://install.test/",
            "UV_FIND_LINKS": "/here,/there",
            "UV_INDEX": "https://one.test/ https://two.test/?a=b",
            "UV_INDEX_STRATEGY": "unsafe-best-match",
            "UV_INSECURE_HOST": "one.test",
        },
    )


@pytest.mark.parametrize(
    "listing",
    [
        ":env:.no-index='1'",
        "global.proxy='http://proxy.test'",
        "install.only-binary=':all:'",
        "global.index-url='https://one.test/'\nglobal.index-url='https://two.test/'",
    ],
)
def test_what_uv_cannot_be_told_is_left_to_pip(listing):
    assert uv_settings(listing) is None
