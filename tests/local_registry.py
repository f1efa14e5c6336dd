"""local_registry.py METADATA PACKAGED REGISTRY: makes a local registry for cargo.

It gets each .crate file in the folder PACKAGED, and those of the other packages in the output of `cargo metadata`.
"""

import hashlib
import json
import shutil
import sys
from pathlib import Path

metadata, packaged, registry = map(Path, sys.argv[1:])

for package in json.loads(metadata.read_text())["packages"]:
    name, source = package["name"], Path(package["manifest_path"]).parent
    cache = source.parents[2] / "cache" / source.parent.name if package["source"] else packaged
    crate = cache / f"{name}-{package['version']}.crate"
    if not package["source"] and not crate.exists():
        continue
    entry = {
        "name": name,
        "vers": package["version"],
        "cksum": hashlib.sha256(crate.read_bytes()).hexdigest(),
        "features": package["features"],
        "links": package["links"],
        "deps": [
            {
                "name": it["rename"] or it["name"],
                "package": it["name"],
                "kind": it["kind"] or "normal",
                "default_features": it["uses_default_features"],
                **{key: it[key] for key in ("req", "features", "optional", "target")},
            }
            for it in package["dependencies"]
        ],
    }
    folder = {1: "1", 2: "2", 3: f"3/{name[0]}"}.get(len(name), f"{name[:2]}/{name[2:4]}")
    index = registry / "index" / folder.lower() / name.lower()
    index.parent.mkdir(parents=True, exist_ok=True)
    with index.open("a") as lines:
        print(json.dumps(entry), file=lines)
    shutil.copy(crate, registry)
