#!/usr/bin/env bash
# An MLflow server on PostgreSQL: mlflow-server.sh ARTIFACTS [mlflow's options]
# ARTIFACTS is a directory or an S3 URI. PGHOST, PGPORT, PGUSER, PGPASSWORD and PGDATABASE name the database.
# It needs `pip install mlflow psycopg2-binary`, and boto3 for S3.
set -euo pipefail
artifacts=${1:?Give a directory or an S3 URI for the artifacts}
shift

export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI='' MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
# The URI omits the password, which would be visible in the process list. This server has no authentication: keep it
# on loopback, behind a proxy that authenticates.
exec mlflow server --host 127.0.0.1 --port 5000 --workers 2 \
    --backend-store-uri "postgresql+psycopg2:///${PGDATABASE:-mlflow}" --artifacts-destination "$artifacts" "$@"
