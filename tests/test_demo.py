import subprocess
import sys
from pathlib import Path


def test_the_demo_shows_the_main_job():
    root = Path(__file__).parent.parent
    done = subprocess.run([sys.executable, "-m", "demo"], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    in_order = [
        "\n  exitgate_",
        '"authenticated": true',
        '"Bearer *****************************"',
        "host_not_allowed: No service",
        "secret_not_allowed: The placeholder",
        " lo\n  curl: (7)",
        "allow  GET  https://api.shop.test/v1/whoami",
        "deny   GET  https://paste.example/upload",
    ]
    rest = done.stdout
    for expected in in_order:
        assert expected in rest
        rest = rest.partition(expected)[2]
    assert "secret SHOP_TOKEN used for api.shop.test" in done.stderr
    assert "shop_" not in done.stdout + done.stderr
