"""The child process of `orchestrator ui`: MLflow's application, wrapped in token authentication."""

import os
import socket
from typing import TypedDict

from orchestrator.cluster.subprocesses import serve_request


class ServerConfig(TypedDict):
    """Sent through standard input, which keeps the token out of the command line and the environment."""

    socket_descriptor: int
    token: str
    store_uri: str
    artifact_root: str


def run_server(config: ServerConfig) -> None:
    """Serve on the inherited socket, and open no other."""
    import uvicorn
    from mlflow.server import constants, handlers
    from mlflow.server.fastapi_app import create_fastapi_app

    from orchestrator.tracking.authentication import TokenAuthentication

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = config["store_uri"]
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = config["artifact_root"]
    # A pooled connection would keep reading the old file after a sweep has rebuilt the database.
    os.environ["MLFLOW_SQLALCHEMYSTORE_POOLCLASS"] = "NullPool"
    handlers.initialize_backend_stores(config["store_uri"], config["store_uri"], config["artifact_root"])
    app = TokenAuthentication(create_fastapi_app(), config["token"])
    # The access log would contain the token. MLflow's lifespan handler only serves its assistant and its jobs.
    server = uvicorn.Server(uvicorn.Config(app, access_log=False, lifespan="off", ws="none", proxy_headers=False))
    server.run([socket.socket(fileno=config["socket_descriptor"])])


if __name__ == "__main__":
    serve_request(run_server)
