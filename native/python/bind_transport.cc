#include "bindings.h"
#include "block_client.h"
#include "block_server.h"

namespace raiden::python {
namespace {

template <class Settings>
Settings checked(Settings settings) {
  settings.check();
  return settings;
}

void bind_settings(py::module_& module) {
  const TransportOptions defaults;
  py::class_<TransportOptions>(module, "TransportOptions", py::is_final())
      .def(py::init([](const std::string& token, double timeout_s,
                       const std::string& congestion_control, bool busy_poll, bool zero_copy) {
             return checked(
                 TransportOptions{token, timeout_s, congestion_control, busy_poll, zero_copy});
           }),
           py::kw_only(), "token"_a = defaults.token, "timeout_s"_a = defaults.timeout_s,
           "congestion_control"_a = defaults.congestion_control, "busy_poll"_a = defaults.busy_poll,
           "zero_copy"_a = defaults.zero_copy)
      .def_readonly("timeout_s", &TransportOptions::timeout_s);

  py::class_<Link>(module, "Link", py::is_final())
      .def(py::init([](const std::string& remote, const std::string& local_address,
                       const std::string& interface, int numa_node) {
             return checked(Link{remote, local_address, interface, numa_node});
           }),
           "remote"_a, py::kw_only(), "local_address"_a = "", "interface"_a = "",
           "numa_node"_a = kAnyNode)
      .def_readonly("remote", &Link::remote);

  py::class_<Listen>(module, "Listen", py::is_final())
      .def(py::init([](const std::string& address, int port, int numa_node) {
             return checked(Listen{address, port, numa_node});
           }),
           "address"_a = Listen().address, "port"_a = 0, py::kw_only(), "numa_node"_a = kAnyNode);
}

void bind_server(py::module_& module) {
  py::class_<BlockServer, std::shared_ptr<BlockServer>> server(module, "BlockServer",
                                                               py::is_final());
  server
      .def(py::init([](std::shared_ptr<BlockCache> cache, const std::vector<Listen>& listen,
                       const TransportOptions& options) {
             return make_threaded<BlockServer>(cache, listen, options);
           }),
           "cache"_a.none(false), "listen"_a = py::make_tuple(Listen()),
           "options"_a = TransportOptions())
      .def(
          "arm",
          [](BlockServer& self, const py::object& blocks, bool push, bool pull) {
            const std::optional<BlockList> list = to_optional_blocks(blocks);
            run_without_gil([&] { self.arm(list, push, pull); });
          },
          "blocks"_a = py::none(), py::kw_only(), "push"_a = false, "pull"_a = false)
      .def_property_readonly("endpoints", &BlockServer::endpoints)
      .def_property_readonly("bytes_received", &BlockServer::bytes_received)
      .def_property_readonly("bytes_sent", &BlockServer::bytes_sent)
      .def_property_readonly("last_error", &BlockServer::last_error);
  bind_close(server);
}

void bind_client(py::module_& module) {
  py::class_<TransferReport>(module, "TransferReport", py::is_final())
      .def_readonly("payload_bytes", &TransferReport::payload_bytes)
      .def_readonly("elapsed_ns", &TransferReport::elapsed_ns)
      .def_readonly("link_bytes", &TransferReport::link_bytes)
      .def_readonly("streams", &TransferReport::streams)
      .def_property_readonly("send_path", &TransferReport::send_path);

  py::class_<BlockClient, std::shared_ptr<BlockClient>> client(module, "BlockClient",
                                                               py::is_final());
  client
      .def(py::init([](std::shared_ptr<BlockCache> cache, const std::vector<Link>& links,
                       int64_t parallelism, const TransportOptions& options) {
             return make_threaded<BlockClient>(cache, links, to_count(parallelism, "parallelism"),
                                               options);
           }),
           "cache"_a.none(false), "links"_a, "parallelism"_a = 1, "options"_a = TransportOptions())
      .def(
          "push",
          [](BlockClient& self, const py::object& local, const py::object& remote) {
            const BlockPairs blocks = to_pairs(local, remote, self.geometry().num_blocks);
            return without_gil([&] { return self.push(blocks); });
          },
          "local_blocks"_a = py::none(), "remote_blocks"_a = py::none())
      .def(
          "pull",
          [](BlockClient& self, const py::object& remote, const py::object& local) {
            const BlockPairs blocks = to_pairs(remote, local, self.server().geometry.num_blocks);
            return without_gil([&] { return self.pull(blocks); });
          },
          "remote_blocks"_a = py::none(), "local_blocks"_a = py::none())
      .def_property_readonly("congestion_control",
                             [](BlockClient& self) { return self.server().congestion_control; })
      .def_property_readonly("numa_bound", &BlockClient::numa_bound);
  bind_close(client);
}

}  // namespace

void bind_transport(py::module_& module) {
  module.attr("PROTOCOL_VERSION") = wire::kVersion;
  bind_settings(module);
  bind_server(module);
  bind_client(module);
}

}  // namespace raiden::python
