#include "control.h"

#include <cstdio>
#include <thread>

#include "bounds.h"

namespace raiden::runner {
namespace {

constexpr char kControlService[] = "h2h_benchmark_runner's control";

Connection call_receiver(const Flags& flags, const Identity& self,
                         const TransportOptions& options) {
  const Link link{Endpoint{flags.peer_control_ip, static_cast<int>(flags.peer_control_port)}.str(),
                  flags.control_interface.empty() ? "" : find_nic(flags.control_interface).address};
  const Deadline deadline(options.timeout_s);
  for (;; std::this_thread::sleep_for(kWaitSlice)) {
    bool connected = false;
    try {
      Connection connection(Socket::connect(link, options, deadline), options);
      connected = true;
      greet_server(connection, self, Deadline(options.timeout_s));
      return connection;
    } catch (const TransferError& error) {
      const bool not_up_yet = !connected && dynamic_cast<const Disconnected*>(&error);
      if (not_up_yet && !deadline.expired()) continue;
      throw TransferError(text("the receiver at ", link.remote, ": ", error.what()));
    }
  }
}

Connection await_sender(const Flags& flags, const Identity& self, const TransportOptions& options) {
  const std::string& own =
      flags.control_interface.empty() ? flags.control_ip : flags.control_interface;
  const std::string address = own == "0.0.0.0" || own == "::" ? own : find_nic(own).address;
  ListeningSocket listening({address, static_cast<int>(flags.peer_control_port)}, options);
  std::fprintf(stderr, "Waiting for the sender on %s\n", listening.endpoint().c_str());
  for (const Deadline deadline(options.timeout_s); !deadline.expired();) {
    std::optional<Socket> socket = listening.accept();
    if (!socket) continue;
    Connection connection(std::move(*socket), options);
    try {
      greet_client(connection, self, Deadline(kPatienceSeconds));
      return connection;
    } catch (const TransferError& error) {
      std::fprintf(stderr, "Refused %s: %s\n", connection.socket().peer().c_str(), error.what());
      connection.abandon(error);
    }
  }
  throw TransferError(
      text("no sender came to ", listening.endpoint(), " within ", options.timeout_s, " s"));
}

Nic swap_nic(Control& control, const Nic& nic) {
  return {control.swap(nic.name), control.swap(nic.address),
          std::atoi(control.swap(text(nic.prefix_length)).c_str())};
}

}  // namespace

Control::Control(const Flags& flags, const Geometry& geometry, const TransportOptions& options)
    : connection_((flags.role == "sender" ? call_receiver : await_sender)(
          flags, {kControlService, geometry, options.token}, options)),
      timeout_s_(options.timeout_s),
      peer_(text(flags.role == "sender" ? "the receiver at " : "the sender at ",
                 connection_.socket().peer(), ": ")) {}

std::string Control::local_address() {
  // A socket that listens on :: gives its IPv4 address in this form.
  const std::string mapped = "::ffff:", address = connection_.socket().local_address();
  return address.starts_with(mapped) ? address.substr(mapped.size()) : address;
}

void Control::say(const std::string& note) {
  try {
    connection_.send(wire::Note{note}, Deadline(timeout_s_));
  } catch (const TransferError& error) {
    throw TransferError(peer_ + error.what());
  }
}

std::string Control::hear() {
  try {
    return connection_.receive<wire::Note>(Deadline(timeout_s_)).text;
  } catch (const TransferError& error) {
    throw TransferError(peer_ + error.what());
  }
}

std::string Control::swap(const std::string& note) {
  say(note);
  return hear();
}

NicOffer Control::swap(const NicOffer& offer) {
  NicOffer theirs{swap_nic(*this, offer.control), {}, swap(text(offer.named)) == "1"};
  const size_t count = std::strtoul(swap(text(offer.data.size())).c_str(), nullptr, 10);
  if (count > kMaxStreams) throw TransferError(text(peer_, "it offers ", count, " NICs"));
  for (size_t i = 0; i < std::max(count, offer.data.size()); ++i) {
    const Nic nic = swap_nic(*this, i < offer.data.size() ? offer.data[i] : Nic{});
    if (i < count) theirs.data.push_back(nic);
  }
  return theirs;
}

std::optional<Machine> Control::swap(const Machine& machine) {
  try {
    return Machine{swap(machine.host), swap(machine.kernel), swap(machine.architecture),
                   swap(machine.cpu_model), std::atoi(swap(text(machine.cpu_count)).c_str())};
  } catch (const TransferError&) {
    return std::nullopt;
  }
}

}  // namespace raiden::runner
