"""What TPU Sync's two Python classes named `KVCacheManager` offer, over `extensions`."""

import importlib


def _compiled(framework, module):
    root = __name__.partition(".")[0]
    return importlib.import_module(f"{root}.frameworks.{framework}._tpu_raiden_{module}")


def _torch_impl():
    return _compiled("torch", "torch")


class _Manager:
    def __init__(
        self,
        *,
        kv_caches,
        local_control_port,
        max_blocks=None,
        num_slots=None,
        timeout_s=120.0,
        unsafe_skip_buffer_lock=True,
        host_blocks_to_allocate=None,
        parallelism=4,
    ):
        extension = self._module().KVCacheManager
        if host_blocks_to_allocate is not None:
            pool = (host_blocks_to_allocate, unsafe_skip_buffer_lock, parallelism)
            self._impl = extension(kv_caches, local_control_port or None, *pool)
        elif max_blocks is None or num_slots is None:
            raise ValueError("give max_blocks and num_slots, or host_blocks_to_allocate")
        else:
            self._impl = extension(
                kv_caches=kv_caches,
                max_blocks=max_blocks,
                num_slots=num_slots,
                timeout_s=timeout_s,
                parallelism=parallelism,
            )

    def d2h(self, src_offsets, dst_offsets, copy_sizes=None):
        return self._impl._copy("d2h", src_offsets, dst_offsets, copy_sizes or _ones(src_offsets))

    def h2d(self, src_offsets, dst_offsets, copy_sizes=None):
        return self._impl._copy("h2d", src_offsets, dst_offsets, copy_sizes or _ones(src_offsets))

    def get_local_endpoints(self):
        return self._impl.get_local_endpoints()

    def register_read(self, req_id, uuid, block_ids):
        return bool(self._impl.notify_for_read(req_id, uuid, block_ids))

    def start_read(
        self, req_id, uuid, remote_endpoint, remote_block_ids, local_block_ids, parallelism=1
    ):
        self._impl.start_read(req_id, uuid, remote_endpoint, remote_block_ids, local_block_ids)

    def poll_stats(self):
        return self._impl.complete_read()


class JaxManager(_Manager):
    def _module(self):
        return _compiled("jax", "jax")

    def unlock_blocks(self, block_ids):
        self._impl.unlock_blocks(block_ids)

    def dump_metrics_to_string(self):
        return self._impl.dump_metrics_to_string()


class TorchManager(_Manager):
    def _module(self):
        return _torch_impl()


def _ones(offsets):
    return [1] * len(offsets)
