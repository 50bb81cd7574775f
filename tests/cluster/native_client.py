"""Copies a file with hdfs-native: native_client.py hdfs://HOST:PORT (put | get) SOURCE TARGET"""

import importlib
import sys
from pathlib import Path

uri, operation, source, target = sys.argv[1:]
client = importlib.import_module("hdfs_native").Client(uri)
if operation == "put":
    with client.create(target) as writer:
        writer.write(Path(source).read_bytes())
else:
    with client.read(source) as reader:
        Path(target).write_bytes(reader.read())
