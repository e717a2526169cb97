# The Debian packages that treespec needs, and a function that installs the missing ones. Source this file.

BUILD_PACKAGES=(build-essential cmake pkg-config ca-certificates libcurl4-openssl-dev libgrpc-dev libprotobuf-c-dev
    protobuf-c-compiler protobuf-compiler libedit-dev libjansson-dev libmicrohttpd-dev libpcre2-dev libssl-dev
    libutf8proc-dev libxxhash-dev python3-pip zlib1g-dev)
ARCHIVE_PACKAGES=(patchelf)
DEB_PACKAGES=(dpkg-dev file)
DEPLOY_TEST_PACKAGES=(bubblewrap curl dnsmasq-base haproxy)
TEST_PACKAGES=(iproute2 libcmocka-dev libnss-wrapper openssl protobuf-compiler-grpc python3-venv)
LINT_PACKAGES=(clang-format clang-tidy)
FUZZ_PACKAGES=(clang libclang-rt-dev llvm)

# All its output goes to standard error.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This system has no apt-get, so its equivalents of these must be installed already: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        "${missing[@]}" >/dev/null
}
