# shellcheck shell=bash
# What tests/interop/run and .ci/run share. Source it from the repository's root.
# Pinned tools are installed under target/interop, and reused until their pins change.

TOOLS=$PWD/target/interop
mkdir -p "$TOOLS"

# install_once FOLDER PINS COMMAND...: runs COMMAND unless FOLDER was completed with the same PINS.
install_once() {
    local folder=$1 pins=$2
    shift 2
    if [[ -f $folder/.pins && $(<"$folder/.pins") == "$pins" ]]; then return; fi
    echo "Installing ${folder#"$PWD"/}" >&2
    rm -rf "$folder"
    "$@"
    echo "$pins" >"$folder/.pins"
}

# python_packages NAME [PINS]: PINS defaults to tests/interop/pins/NAME.txt, which is renewed with
#   uv pip compile --upgrade --no-annotate --no-header NAME.in --output-file NAME.txt
python_packages() {
    local folder=$TOOLS/python-$1 pins=${2:-tests/interop/pins/$1.txt}
    install_once "$folder" "$TOOLS $(python3 --version) $(cksum <"$pins")" make_virtual_environment "$folder" "$pins"
}

make_virtual_environment() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps --requirement "$2"
}

# node_packages NAME: what tests/interop/NAME/package-lock.json pins.
node_packages() {
    local source=tests/interop/$1
    need_node
    install_once "$TOOLS/npm-$1" "$(cksum <"$source/package-lock.json")" make_node_modules "$TOOLS/npm-$1" "$source"
}

make_node_modules() {
    mkdir -p "$1"
    cp "$2/package.json" "$2/package-lock.json" "$1"
    (cd "$1" && npm ci --loglevel=error --no-audit --no-fund --no-update-notifier --ignore-scripts)
}

# conda_program PROGRAM PACKAGE: puts PROGRAM on the PATH, from conda-forge.
conda_program() {
    if ! command -v micromamba >/dev/null; then
        echo "error: \`$1\` is needed ($2 on conda-forge)" >&2
        echo "hint: put it on the PATH, or install micromamba to have it fetched" >&2
        return 1
    fi
    install_once "$TOOLS/conda-$1" "$TOOLS $2" \
        micromamba create --yes --quiet --prefix "$TOOLS/conda-$1" --override-channels --channel conda-forge "$2"
    PATH=$TOOLS/conda-$1/bin:$PATH
}

# need PROGRAM PACKAGE: the machine's own PROGRAM if it has one, else conda-forge's.
need() {
    command -v "$1" >/dev/null || conda_program "$1" "$2"
}

# The scripts in tests/interop/node, beside the packages that they import.
need_node_scripts() {
    node_packages node
    cp tests/interop/node/*.mjs "$TOOLS/npm-node"
}

# OpenAI's SDK needs Node 22.
need_node() {
    node --eval 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)' 2>/dev/null ||
        conda_program node nodejs=26.10.0
}

# Sets OUTRIGGER_BIN to an absolute path, building the debug binary if none is given.
need_gateway() {
    if [[ -z ${OUTRIGGER_BIN:-} ]]; then
        # With the tests, so that this and `cargo test` share one build of the dependencies.
        cargo build --locked --bins --tests
        OUTRIGGER_BIN=${CARGO_TARGET_DIR:-target}/debug/outrigger
    fi
    if [[ ! -f $OUTRIGGER_BIN || ! -x $OUTRIGGER_BIN ]]; then
        echo "error: OUTRIGGER_BIN is not a program: $OUTRIGGER_BIN" >&2
        return 1
    fi
    OUTRIGGER_BIN=$(realpath "$OUTRIGGER_BIN")
    export OUTRIGGER_BIN
}

# run_each FUNCTION NAME...: calls FUNCTION with each NAME, sums up, and fails if any call did.
run_each() {
    local function=$1 name started code result summary='' status=0
    shift
    for name in "$@"; do
        echo "== $name"
        started=$SECONDS
        # Not `if (...)`, inside which a failed command would not end the call.
        set +e
        (
            set -e
            "$function" "$name"
        )
        code=$?
        set -e
        result=passed
        ((code == 0)) || result=FAILED status=1
        summary+=$(printf '\n%-12s %s in %d s' "$name" "$result" $((SECONDS - started)))
    done
    echo "$summary"
    return "$status"
}
