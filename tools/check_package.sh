#!/usr/bin/env bash
# Installs a wheel, and the committed HEAD by its git URL, each into a clean environment outside the
# checkout, and trains the main job there. PYTHON and TORCH are as in the Makefile.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export WANDB_MODE=offline WANDB_ERROR_REPORTING=false

git clone --quiet "$root" source
for way in wheel git; do
    make --silent --file "$root/Makefile" VENV="$way" "$way/.torch"
    if [ $way = wheel ]; then
        $way/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
        $way/bin/pip install --quiet dist/*.whl
    else
        $way/bin/pip install --quiet "git+file://$root"
    fi
    ls $way/lib/*/site-packages/writers/{py.typed,viewer/page/main.js}
    $way/bin/writers train OUTPUT_DIR "run-$way" > "$way.log" 2>&1 || { cat "$way.log"; exit 1; }
    grep -E "Held-out accuracy: (9[7-9]|100)" "$way.log"
done
