// Where a KV cache lives. Every D2H and H2D copy of the manager, whether it is asked for by
// itself or is a hop of a read, goes through these two methods.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "block_cache.h"
#include "copier.h"

namespace raiden {

class Device {
 public:
  virtual ~Device() = default;
  virtual const Geometry& geometry() const = 0;

  // `host` has as many blocks as `blocks`. Several threads may call these at once.
  virtual void d2h(const Stripe& blocks, const BlockView& host, Copier& copier) = 0;
  virtual void h2d(const Stripe& blocks, const BlockView& host, Copier& copier) = 0;

  // The cache itself, if it is in host memory.
  virtual const BlockCache* memory() const { return nullptr; }

  // The name of the way in which it copies, given the way in which the copier did.
  virtual const char* copy_path(CopyPath path) const = 0;
};

// A cache in host memory, such as a CPU tensor's.
class CpuDevice final : public Device {
 public:
  explicit CpuDevice(std::shared_ptr<const BlockCache> cache) : cache_(std::move(cache)) {}
  const Geometry& geometry() const override { return cache_->geometry(); }
  void d2h(const Stripe& blocks, const BlockView& host, Copier& copier) override;
  void h2d(const Stripe& blocks, const BlockView& host, Copier& copier) override;
  const BlockCache* memory() const override { return cache_.get(); }
  const char* copy_path(CopyPath path) const override { return name_of(path); }

 private:
  std::shared_ptr<const BlockCache> cache_;
};

// A cache that only its framework can reach, such as one in an accelerator's memory.
class CallbackDevice final : public Device {
 public:
  // Copies some blocks of one layer to or from `host`, where they lie one after another.
  using LayerCopy =
      std::function<void(uint64_t layer, std::span<const BlockId> blocks, const Region& host)>;

  CallbackDevice(const char* name, const Geometry& geometry, LayerCopy d2h, LayerCopy h2d);
  const Geometry& geometry() const override { return geometry_; }
  void d2h(const Stripe& blocks, const BlockView& host, Copier& copier) override;
  void h2d(const Stripe& blocks, const BlockView& host, Copier& copier) override;
  const char* copy_path(CopyPath) const override { return name_; }

 private:
  void copy(bool to_host, Stripe blocks, const BlockView& host, Copier& copier);
  void copy_scattered(bool to_host, const Stripe& layer, const BlockView& host, Copier& copier);

  const char* name_;
  Geometry geometry_;
  LayerCopy d2h_;
  LayerCopy h2d_;
  std::mutex packing_mutex_;
  Region packing_;  // Lets scattered host blocks cross to the device in one call.
};

}  // namespace raiden
