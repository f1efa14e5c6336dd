"""local_registry.py METADATA PACKAGED REGISTRY [PRIVATE]: makes a local registry for cargo.

It gets each .crate file in the folder PACKAGED, and those of the other packages in the output of `cargo metadata`.
With PRIVATE, the packaged ones go to that second registry, and depend on each other there.
"""

import hashlib
import json
import shutil
import sys
from pathlib import Path

PUBLIC_INDEX = "https://github.com/rust-lang/crates.io-index"

metadata, packaged, public, *private = map(Path, sys.argv[1:])

for package in json.loads(metadata.read_text())["packages"]:
    name, source = package["name"], Path(package["manifest_path"]).parent
    cache = source.parents[2] / "cache" / source.parent.name if package["source"] else packaged
    crate = cache / f"{name}-{package['version']}.crate"
    if not package["source"] and not crate.exists():
        continue
    is_private = bool(private) and not package["source"]
    registry = private[0] if is_private else public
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
                "registry": PUBLIC_INDEX if is_private and it["source"] else None,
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
