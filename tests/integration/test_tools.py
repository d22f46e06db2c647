"""The tools in docs/sandbox.md, in the sandbox. `make test-integration` installs the lighter ones."""

import gzip
import hashlib
import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support.packages import npm_pages, python_pages, serve, tarred, zipped

INSTALLED = Path(__file__).parents[2] / ".tools"
MIRROR = "https://bot:hunter2@api.test"


@dataclass
class Trial:
    script: str
    """Its first word is the tool, and it prints "it works"."""
    pages: dict
    files: dict = field(default_factory=dict)
    """In the working directory, or in the home if they start with ~."""
    variables: dict = field(default_factory=dict)
    directory: str = "node/node_modules/.bin"


def cargo_pages():
    manifest = '[package]\nname = "tiny"\nversion = "1.0.0"\n'
    crate = tarred({"tiny-1.0.0/Cargo.toml": manifest, "tiny-1.0.0/src/lib.rs": "// it works"})
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}}
    return {
        "/config.json": {"dl": "https://api.test/dl"},
        "/ti/ny/tiny": entry | {"cksum": hashlib.sha256(crate).hexdigest()},
        "/dl/tiny/1.0.0/download": crate,
    }


def conda_pages():
    about = {"name": "tiny", "version": "1", "build": "0", "build_number": 0, "depends": []}
    files = {"info/index.json": json.dumps(about), "info/files": "tiny.txt\n", "tiny.txt": "it works"}
    archive = tarred(files, "bz2")
    about |= {"size": len(archive), "sha256": hashlib.sha256(archive).hexdigest(), "subdir": "noarch"}
    return {
        "/c/noarch/repodata.json": {"info": {"subdir": "noarch"}, "packages": {"tiny-1-0.tar.bz2": about}},
        "/c/noarch/tiny-1-0.tar.bz2": archive,
    }


def gem_pages():
    about = (
        "--- !ruby/object:Gem::Specification\nname: tiny\n"
        "version: !ruby/object:Gem::Version\n  version: '1'\n"
        "platform: ruby\nsummary: Tiny\nrequire_paths: [lib]\nspecification_version: 4\ndependencies: []\n"
    )
    data = tarred({"lib/tiny.rb": "puts 'it works'"})
    gem = tarred({"metadata.gz": gzip.compress(about.encode()), "data.tar.gz": data}, "")
    info = f"---\n1 |checksum:{hashlib.sha256(gem).hexdigest()}\n"
    versions = f"---\ntiny 1 {hashlib.md5(info.encode()).hexdigest()}\n"
    return {"/versions": versions, "/info/tiny": info, "/gems/tiny-1.gem": gem}


def nuget_pages():
    about = "<id>tiny</id><version>1.0.0</version><authors>T</authors><description>it works</description>"
    base = {"@id": "https://api.test/flat/", "@type": "PackageBaseAddress/3.0.0"}
    return {
        "/index.json": {"version": "3.0.0", "resources": [base]},
        "/flat/tiny/index.json": {"versions": ["1.0.0"]},
        "/flat/tiny/1.0.0/tiny.1.0.0.nupkg": zipped(
            {"tiny.nuspec": f"<package><metadata>{about}</metadata></package>"}
        ),
    }


NPM = {"~/.npmrc": f"registry={MIRROR}/\n//api.test/:_authToken=hunter2", "package.json": "{}"}
CONDA = {"~/.condarc": f"channels: ['{MIRROR}/t/hunter2/c']"}
PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\n'
TINY = "<groupId>t</groupId><artifactId>tiny</artifactId><version>1</version>"
POM = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
COMPOSER = {"name": "t/tiny", "version": "1.0.0", "dist": {"type": "tar", "url": "https://api.test/t.tar"}}
TRIALS = {
    "poetry": Trial(
        "poetry source add mirror https://api.test/simple && poetry add tiny && poetry run tiny",
        python_pages(),
        {"pyproject.toml": PYPROJECT},
    ),
    "conda": Trial("conda create -y -p ./env tiny && cat env/tiny.txt", conda_pages(), CONDA),
    "micromamba": Trial("micromamba create -y -p ./env tiny && cat env/tiny.txt", conda_pages(), CONDA),
    "pnpm": Trial("pnpm add tiny && node node_modules/tiny", npm_pages(), NPM),
    "yarn 1": Trial("yarn add tiny && node node_modules/tiny", npm_pages(), NPM),
    "yarn 4": Trial(
        "yarn add tiny && yarn node -e 'require(\"tiny\")'",
        npm_pages(),
        {"~/.yarnrc.yml": f"npmRegistryServer: {MIRROR}\nnpmAuthToken: hunter2", "package.json": "{}"},
        directory="yarn/node_modules/.bin",
    ),
    "corepack": Trial(
        "corepack pnpm@1.0.0",
        npm_pages("pnpm", "bin/pnpm.js"),
        variables={"COREPACK_NPM_REGISTRY": MIRROR},
    ),
    "bun": Trial("bun add tiny && bun node_modules/tiny/index.js", npm_pages(), NPM),
    "deno": Trial("deno run npm:tiny", npm_pages(), {"~/.npmrc": NPM["~/.npmrc"]}),
    "go": Trial(
        "go mod download t.test/tiny@v1.0.0 && cat ~/go/pkg/mod/t.test/tiny@v1.0.0/tiny.go",
        {
            "/t.test/tiny/@v/v1.0.0.info": {"Version": "v1.0.0"},
            "/t.test/tiny/@v/v1.0.0.mod": "module t.test/tiny",
            "/t.test/tiny/@v/v1.0.0.zip": zipped({"t.test/tiny@v1.0.0/tiny.go": "// it works"}),
        },
        {"~/.config/go/env": f"GOPROXY={MIRROR},off\nGONOSUMDB=t.test\n"},
    ),
    "cargo": Trial(
        "cargo init --name app --vcs none && cargo add tiny && cargo build && grep -rh works ~/.cargo/*/src",
        cargo_pages(),
        {
            "~/.cargo/config.toml": "[source.crates-io]\nreplace-with = 'ours'\n"
            f"[registries.ours]\nindex = 'sparse+{MIRROR}/'\ntoken = 'hunter2'"
        },
        {"RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))},
    ),
    "maven": Trial(
        "mvn -q validate && cat ~/.m2/repository/t/tiny/1/tiny-1.pom",
        {"/t/tiny/1/tiny-1.pom": POM.format(f"{TINY}<packaging>pom</packaging><name>it works</name>")},
        {
            "pom.xml": POM.format(f"<parent>{TINY}</parent><artifactId>app</artifactId>"),
            "~/.m2/settings.xml": '<settings xmlns="urn:x"><servers><password>hunter2</password></servers>'
            f"<mirrors><mirror><id>m</id><url>{MIRROR}</url><mirrorOf>*</mirrorOf></mirror></mirrors></settings>",
        },
    ),
    "gradle": Trial(
        "gradle -q help",
        {"/t/tiny/1/tiny-1.pom": POM.format(TINY), "/t/tiny/1/tiny-1.jar": b"it works"},
        {
            "build.gradle": "repositories { maven { url = 'https://api.test' } }\nconfigurations { c }\n"
            "dependencies { c 't:tiny:1' }\nprintln configurations.c.singleFile.text"
        },
    ),
    "gem": Trial(
        "gem sources | grep api.test && ruby -ropen-uri -e 'puts URI.open(\"https://api.test/\").read'",
        {"/": "it works"},
        {"~/.gemrc": f":sources:\n- {MIRROR}/\n"},
    ),
    "bundler": Trial(
        "bundle config set path vendor && bundle install && bundle exec ruby -e 'require %(tiny)'",
        gem_pages(),
        {
            "Gemfile": "source 'https://gems.test'\ngem 'tiny'",
            "~/.bundle/config": f'BUNDLE_MIRROR__HTTPS://GEMS__TEST/: "{MIRROR}"\nBUNDLE_API__TEST: hunter2',
        },
    ),
    "composer": Trial(
        "composer require -n --no-audit t/tiny && php vendor/t/tiny/tiny.php",
        {
            "/packages.json": {"packages": {"t/tiny": {"1.0.0": COMPOSER}}},
            "/t.tar": tarred({"tiny.php": "it works"}, ""),
        },
        {
            "~/.config/composer/config.json": json.dumps(
                {
                    "config": {"bearer": {"api.test": "hunter2"}},
                    "repositories": {"ours": {"type": "composer", "url": MIRROR}, "packagist": False},
                }
            )
        },
    ),
    "dotnet": Trial(
        "dotnet new classlib --no-restore && dotnet add package tiny -v 1.0.0 "
        "&& cat ~/.nuget/packages/tiny/1.0.0/tiny.nuspec",
        nuget_pages(),
        {
            "~/.nuget/NuGet/NuGet.Config": f'<configuration><packageSources><add key="m" value="{MIRROR}/'
            'index.json"/></packageSources><apikeys><add key="m" value="hunter2"/></apikeys></configuration>'
        },
    ),
    "firefox": Trial(
        "firefox-esr --headless --screenshot https://api.test/ && test -s screenshot.png && echo it works",
        {"/": "<p>it works"},
    ),
}


@pytest.mark.parametrize("tool", TRIALS)
def test_a_tool_fetches_from_the_users_mirror_with_no_flags_and_no_credentials(
    box, origin, policy_file, tool
):
    trial = TRIALS[tool]
    program = trial.script.split()[0]
    found = shutil.which(program, path=f"{INSTALLED / trial.directory}:{os.environ['PATH']}")
    if not found:
        pytest.skip(f"{program} is not installed")
    runtimes = [found, *filter(None, map(shutil.which, ("node", "java")))]
    box.env["PATH"] = ":".join([*(str(Path(runtime).parent) for runtime in runtimes), box.env["PATH"]])
    box.env |= trial.variables
    for name, text in trial.files.items():
        box.write(name.replace("~", str(box.home)), text)
    serve(origin, trial.pages)
    unsigned = ["--env", "COREPACK_INTEGRITY_KEYS=0"] * (tool == "corepack")
    script = f"! grep -rs hunter2 /etc /.[a-z]* ~ | grep . && ! env | grep hunter2 && {trial.script}"
    assert "it works" in box.sh(script, "-p", policy_file({"api": origin.service("api.test")}), *unsigned)
    assert origin.seen
    assert not any(seen.header("authorization") for seen in origin.seen)
