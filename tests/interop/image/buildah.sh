# shellcheck shell=bash
# Builds the Dockerfile with no engine and no registry. Source it after tools.sh.
# Debootstrap's Debian and this machine's Rust stand in for the two base images.

IMAGES=$TOOLS/image
SUITE=$(sed -n 's/^ARG RUNTIME_IMAGE=debian:\(.*\)-slim$/\1/p' Dockerfile)
SYSTEM_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# These two drivers work inside a container too. The storage is apart from the machine's own.
export BUILDAH_ISOLATION=chroot CONTAINERS_STORAGE_CONF=$TOOLS/image-storage.conf
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s"\nrunroot = "%s"\n' "$IMAGES/storage" "$IMAGES/run" \
    >"$CONTAINERS_STORAGE_CONF"

need_buildah() {
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
        echo "error: building the image needs root, on Debian" >&2
        return 1
    fi
    # Also for debian_mirror, which reads apt's lists.
    apt-get -qq update
    if ! command -v buildah >/dev/null || ! command -v debootstrap >/dev/null; then
        echo "Installing buildah and debootstrap" >&2
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes buildah debootstrap >/dev/null
    fi
}

debian_mirror() {
    # shellcheck disable=SC2016 # apt expands it.
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# The index that cargo is set to use in place of the public one, if any.
cargo_mirror() {
    python3 - "${CARGO_HOME:-$HOME/.cargo}/config.toml" <<'END'
import pathlib, sys, tomllib
file = pathlib.Path(sys.argv[1])
config = tomllib.loads(file.read_text()) if file.exists() else {}
sources, registries = config.get("source", {}), config.get("registries", {})
name = sources.get("crates-io", {}).get("replace-with")
print(sources.get(name, {}).get("registry") or registries.get(name, {}).get("index", ""))
END
}

make_base_images() {
    local container sysroot system=$IMAGES/debootstrap roots=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}
    mkdir -p "$IMAGES/tmp"
    if ! debootstrap --variant=minbase "$SUITE" "$system" "$(debian_mirror)" >"$IMAGES/debootstrap.log"; then
        tail "$IMAGES/debootstrap.log" >&2
        return 1
    fi
    rm "$system"/var/cache/apt/archives/*.deb
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$system" /
    rm -r --one-file-system "$system"
    buildah config --env "PATH=$SYSTEM_PATH" "$container"
    buildah commit --quiet "$container" localhost/debian >/dev/null

    # What the slim Rust image has and no more, so that a missing build tool shows.
    buildah run --env DEBIAN_FRONTEND=noninteractive "$container" -- sh -c \
        'apt-get update && apt-get install --yes --no-install-recommends ca-certificates gcc libc6-dev' >/dev/null
    sysroot=$(rustc --print sysroot)
    buildah copy --quiet "$container" "$sysroot/bin" /usr/local/rust/bin
    buildah copy --quiet "$container" "$sysroot/lib" /usr/local/rust/lib
    # A mirror may need this machine's roots. They are kept apart from those that the Dockerfile ships.
    buildah copy --quiet "$container" "$(realpath "$roots")" /etc/roots.crt
    buildah config --env "PATH=/usr/local/rust/bin:$SYSTEM_PATH" --env CARGO_HOME=/usr/local/cargo \
        --env CARGO_HTTP_CAINFO=/etc/roots.crt "$container"
    buildah commit --quiet --rm "$container" localhost/rust >/dev/null
}

# Builds localhost/outrigger.
build_image() {
    need_buildah
    install_once "$IMAGES" "$IMAGES $SUITE $(rustc --version) $(declare -f make_base_images | cksum)" \
        make_base_images
    # The default format has no HEALTHCHECK. The cache mounts are kept in TMPDIR.
    TMPDIR=$IMAGES/tmp buildah build --format docker --pull-never --tag localhost/outrigger \
        --build-arg BUILD_IMAGE=localhost/rust --build-arg RUNTIME_IMAGE=localhost/debian \
        --build-arg "CARGO_MIRROR=${CARGO_MIRROR:-$(cargo_mirror)}" .
    # The vfs driver keeps a whole copy of each earlier build.
    buildah rmi --prune >/dev/null
}
