// HMAC-SHA-256 (RFC 2104, FIPS 180-4). It is here so that a build needs no library's headers.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace raiden {

using Digest = std::array<uint8_t, 32>;

Digest hmac_sha256(std::string_view key, std::string_view message);

// Takes the same time wherever the two differ.
bool digests_equal(const Digest& left, const Digest& right);

}  // namespace raiden
