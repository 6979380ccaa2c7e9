#include "handshake.h"

#include <sys/random.h>

#include <cerrno>

namespace raiden {
namespace {

template <class Value>
Value random_value() {
  Value value;
  if (getentropy(&value, sizeof value) != 0) {
    throw TransferError("cannot get random bytes: " + errno_text(errno));
  }
  return value;
}

struct Nonces {
  wire::Nonce client;
  wire::Nonce server;
};

// The message's type is signed too, so one side's proof cannot be played back as the other's.
template <class Message>
Digest sign(Message message, const Identity& self, const Nonces& nonces) {
  message.digest = {};
  return hmac_sha256(self.token, wire::encode(wire::Hello{self.service, nonces.client}) +
                                     wire::encode(wire::Challenge{nonces.server}) +
                                     wire::encode(std::move(message)));
}

template <class Message>
void present(Connection& connection, const Identity& self, const Nonces& nonces,
             const Deadline& deadline) {
  Message message{{}, self.geometry, self.slot_blocks, connection.socket().congestion_control()};
  message.digest = sign(message, self, nonces);
  connection.send(std::move(message), deadline);
}

template <class Message>
PeerInfo examine(Connection& connection, const Identity& self, const Nonces& nonces,
                 const Deadline& deadline) {
  const auto message = connection.receive<Message>(deadline);
  if (!digests_equal(message.digest, sign(message, self, nonces))) {
    throw wire::Violation("wrong token; both sides need the same one");
  }
  try {
    message.geometry.check();
    self.geometry.check_matches(message.geometry);
    require(message.slot_blocks >= 1, "a staging slot needs at least one block");
  } catch (const std::invalid_argument& error) {
    throw wire::Violation(error.what());
  }
  const std::string ours = connection.socket().congestion_control();
  const std::string& theirs = message.congestion_control;
  return {message.geometry, message.slot_blocks, ours == theirs ? ours : text(ours, "/", theirs)};
}

}  // namespace

uint64_t random_word() { return random_value<uint64_t>(); }

PeerInfo greet_server(Connection& connection, const Identity& self, const Deadline& deadline) {
  Nonces nonces{random_value<wire::Nonce>(), {}};
  connection.send(wire::Hello{self.service, nonces.client}, deadline);
  nonces.server = connection.receive<wire::Challenge>(deadline).nonce;
  present<wire::Proof>(connection, self, nonces, deadline);
  return examine<wire::Welcome>(connection, self, nonces, deadline);
}

PeerInfo greet_client(Connection& connection, const Identity& self, const Deadline& deadline) {
  const auto hello = connection.receive<wire::Hello>(deadline);
  if (hello.service != self.service) {
    throw wire::Violation(text("this port serves ", self.service, ", not ", hello.service));
  }
  const Nonces nonces{hello.nonce, random_value<wire::Nonce>()};
  connection.send(wire::Challenge{nonces.server}, deadline);
  PeerInfo client = examine<wire::Proof>(connection, self, nonces, deadline);
  present<wire::Welcome>(connection, self, nonces, deadline);
  return client;
}

}  // namespace raiden
