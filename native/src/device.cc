#include "device.h"

namespace raiden {

void CpuDevice::d2h(const Stripe& blocks, const BlockView& host, Copier& copier) {
  copier.copy({*cache_, blocks}, host);
}

void CpuDevice::h2d(const Stripe& blocks, const BlockView& host, Copier& copier) {
  copier.copy(host, {*cache_, blocks});
}

CallbackDevice::CallbackDevice(const char* name, const Geometry& geometry, LayerCopy d2h,
                               LayerCopy h2d)
    : name_(name), geometry_(geometry), d2h_(std::move(d2h)), h2d_(std::move(h2d)) {
  geometry_.check();
}

void CallbackDevice::d2h(const Stripe& blocks, const BlockView& host, Copier& copier) {
  copy(/*to_host=*/true, blocks, host, copier);
}

void CallbackDevice::h2d(const Stripe& blocks, const BlockView& host, Copier& copier) {
  copy(/*to_host=*/false, blocks, host, copier);
}

void CallbackDevice::copy(bool to_host, Stripe blocks, const BlockView& host, Copier& copier) {
  for (uint64_t done = 0; done < blocks.count;) {
    const Stripe layer = blocks.slice(done, blocks.slice(done, UINT64_MAX).first_run().size());
    const BlockView host_part{host.cache, host.stripe.slice(done, layer.count)};
    const std::span<std::byte> span = SpanCursor(host_part).next(SIZE_MAX);
    if (span.size() == host_part.nbytes()) {
      const auto& owner = host.cache.shards(host_part.stripe.first_layer())[0].memory.owner;
      (to_host ? d2h_ : h2d_)(layer.first_layer(), layer.first_run(),
                              {span.data(), span.size(), owner});
    } else {
      copy_scattered(to_host, layer, host_part, copier);
    }
    done += layer.count;
  }
}

void CallbackDevice::copy_scattered(bool to_host, const Stripe& layer, const BlockView& host,
                                    Copier& copier) {
  const std::lock_guard lock(packing_mutex_);
  if (packing_.nbytes < host.nbytes()) packing_ = Region::allocate(host.nbytes());
  const Region memory = packing_.slice(0, host.nbytes());
  const BlockCache cache({{memory}}, layer.count);
  const BlockList order = first_blocks(layer.count);
  const BlockView packed{cache, Stripe::whole(order, 1)};
  if (to_host) {
    d2h_(layer.first_layer(), layer.first_run(), memory);
    copier.copy(packed, host);
  } else {
    copier.copy(host, packed);
    h2d_(layer.first_layer(), layer.first_run(), memory);
  }
}

}  // namespace raiden
