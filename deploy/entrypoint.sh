#!/bin/sh
# Joins the servers that the environment names, unless this folder already has.
# Then applies the proxy settings from the environment, and runs `treebank ARGS`.
set -eu
if [ ! -e treebank.toml ]; then
  treebank init . --lang "$TREEBANK_LANGUAGE" --database-url "$TREEBANK_DATABASE_URL" \
    --broker-url "${TREEBANK_BROKER_URL:-}"
fi
[ -z "${TREEBANK_PUBLIC_URL:-}" ] || treebank config web.public_url "$TREEBANK_PUBLIC_URL"
[ -z "${TREEBANK_TRUSTED_PROXY:-}" ] || treebank config web.trusted_proxy "$TREEBANK_TRUSTED_PROXY"
exec treebank "$@"
