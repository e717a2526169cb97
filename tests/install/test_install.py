"""`cmake --install`, the Debian package and the archive: each is whole, and works wherever it is put.

The checkout and the system's libraries are still there. fresh_root, beside this file, takes them away too.
"""

import re
from pathlib import Path

import pytest
from clients import DrafterClient
from programs import BUILD_DIR, Service, run
from tools import install, output_of, require, require_whole_build

PROGRAMS = ["treespec", "treespec-both", "treespec-drafter", "treespec-verifier"]
REQUEST = ["--prompt", "import os", "--max-tokens", "24", "--device", "cpu", "--threads", "1"]


@pytest.fixture(scope="module")
def check_prefix(pytestconfig, demo_pair):
    require_whole_build()
    built = run("treespec", "generate", "--model", demo_pair.target, "--budget", 0, *REQUEST)
    assert built.returncode == 0 and built.stdout, built.stderr
    root = pytestconfig.rootpath

    def check(prefix):
        assert sorted(path.name for path in (prefix / "bin").iterdir()) == PROGRAMS
        data = prefix / "share/treespec"
        for source, copy in [
            ("proto/treespec/v1/drafter.proto", data),
            ("examples/ngram_drafter.py", data),
            ("docs/api.md", prefix / "share/doc/treespec"),
        ]:
            assert (copy / source).read_bytes() == (root / source).read_bytes()
        assert "## Credit" in (data / "demo/README.md").read_text()

        models = ["--model", data / "demo/target", "--drafter", data / "demo/drafter"]
        assert output_of(prefix / "bin/treespec", "generate", *models, *REQUEST, cwd="/", env={}) == built.stdout

        if (BUILD_DIR / "libexec/treespec/libllguidance.so").exists():
            assert "MIT" in (prefix / "libexec/treespec/llguidance-LICENSE").read_text()
            server = Service("serve", [prefix / "bin/treespec", "serve"], model=data / "demo/target", device="cpu")
            try:
                assert DrafterClient(server.address).generate("x", grammar={"regex": "yes"}).text == "yes"
            finally:
                server.stop()

    return check


def test_an_install_works_after_a_move(check_prefix, tmp_path):
    check_prefix(install(tmp_path / "first").rename(tmp_path / "another place"))


def test_the_package_works_and_names_its_dependencies(check_prefix, tmp_path):
    require("dpkg-deb", "dpkg-shlibdeps", "file")
    output_of("cpack", "--config", BUILD_DIR / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("treespec_*.deb")
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    for name in "ca-certificates", "libc6", "libcurl", "libgrpc", "libmicrohttpd", "libssl":
        assert name in depends
    assert "-dev" not in depends
    output_of("dpkg-deb", "--extract", package, tmp_path / "root")
    check_prefix(tmp_path / "root/usr")


def test_the_archive_takes_only_glibc_from_the_system(check_prefix, pytestconfig, tmp_path):
    require("dpkg-query", "patchelf")
    archive = output_of(pytestconfig.rootpath / "deploy/archive", BUILD_DIR, tmp_path).strip()
    prefix = tmp_path / "another place"
    prefix.mkdir()
    output_of("tar", "-xf", archive, "-C", prefix, "--strip-components=1")
    check_prefix(prefix)

    loaded = re.findall(r"(\S+) => (.*) \(0x", output_of("ldd", *(prefix / "bin").iterdir(), env={}))
    own = {name for name, path in loaded if Path(path).resolve().parent == prefix / "lib"}
    assert own == {path.name for path in (prefix / "lib").iterdir()}
    assert {"libc.so.6"} <= {name for name, _ in loaded} - own <= {"libc.so.6", "libm.so.6", "libresolv.so.2"}

    credits = prefix / "share/doc/treespec/libraries"
    packages = [line.split()[0] for line in (credits / "versions.txt").read_text().splitlines()]
    assert any(package.startswith("libgrpc") for package in packages)
    assert all((credits / package / "copyright").stat().st_size > 0 for package in packages)
