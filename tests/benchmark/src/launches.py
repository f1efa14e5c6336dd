"""Prints the seconds that pyopencl's launches take, waited for and queued. Exits with 3 without it."""
import json, sys, time

try:
    import numpy as np, pyopencl as cl
except ImportError:
    sys.exit(3)

device = next(d for p in cl.get_platforms() for d in p.get_devices() if d.name.strip() == sys.argv[1])
context = cl.Context([device])
queue = cl.CommandQueue(context)
kernel = cl.Kernel(cl.Program(context, sys.argv[2]).build(), "bump")
kernel.set_scalar_arg_dtypes([None, np.uint32])
data = np.random.randint(0, 1 << 31, 256, np.uint32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data)


def batch(count):
    start = time.perf_counter()
    for _ in range(count):
        kernel(queue, (256,), None, buffer, 3)
    queue.finish()
    return (time.perf_counter() - start) / count


batch(500)
samples = [[batch(1) for _ in range(5000)], [batch(2000) for _ in range(10)]]
result = np.empty_like(data)
cl.enqueue_copy(queue, result, buffer)
assert (result == data + 3 * 25500).all()
print(json.dumps(samples))
