"""plot.py OUT.svg NAME=RESULTS.json...: the speed-up of transfers by size. Needs matplotlib."""

import json
import re
import sys

import matplotlib.pyplot as plt

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gpuhost"})
figure, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
for colour, argument in zip(["#0072b2", "#d55e00"], sys.argv[2:]):
    name, path = argument.split("=")
    with open(path, encoding="utf-8") as file:
        rows = json.load(file)["rows"]
    for direction, line in [("upload", "-"), ("download", "--")]:
        own = [row for row in rows if re.fullmatch(rf"{direction} \d+ .iB", row["name"])]
        sizes, speed_ups = zip(*((row["bytes"], row["speed_up"]) for row in own))
        axes.loglog(sizes, speed_ups, line, color=colour, label=f"{name}, {direction}")
axes.axhline(1, color="grey", linewidth=0.8)
axes.minorticks_off()
axes.set_xticks([1 << 12, 1 << 16, 1 << 20, 1 << 24, 1 << 28], ["4 KiB", "64 KiB", "1 MiB", "16 MiB", "256 MiB"])
axes.set_yticks([0.25, 0.5, 1, 2, 4, 8], ["0.25", "0.5", "1", "2", "4", "8"])
axes.set(xlabel="size of the slice", ylabel="speed-up over plain OpenCL")
axes.legend(frameon=False)
figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})
