"""Drives a Python HDFS client: clients.py (native | snakebite) HOST:PORT OPERATION PATH..."""

import importlib
import sys


def run_native(address: str, operation: str, paths: list[str]) -> None:
    client = importlib.import_module("hdfs_native").Client(f"hdfs://{address}")
    if operation == "mkdir":
        for path in paths:
            client.mkdirs(path, create_parent=True)
    elif operation == "ls":
        for status in client.list_status(*paths):
            print(status.path)
    elif operation == "mv":
        client.rename(*paths)
    elif not client.delete(*paths, recursive=True):
        sys.exit(f"{paths} was not deleted")


def run_snakebite(address: str, operation: str, paths: list[str]) -> None:
    host, port = address.rsplit(":", 1)
    client = importlib.import_module("snakebite.client").Client(
        host, int(port), effective_user="alice"
    )
    if operation == "ls":
        for status in client.ls(paths):
            print(status["path"])
        return
    if operation == "mkdir":
        results = client.mkdir(paths, create_parent=True)
    elif operation == "mv":
        results = client.rename(paths[:1], paths[1])
    else:
        results = client.delete(paths, recurse=True)
    for result in results:
        if not result["result"]:
            sys.exit(str(result))


if __name__ == "__main__":
    clients = {"native": run_native, "snakebite": run_snakebite}
    clients[sys.argv[1]](sys.argv[2], sys.argv[3], sys.argv[4:])
