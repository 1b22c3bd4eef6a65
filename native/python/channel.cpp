// Sends a process's results to the collector (holopool/_supervisor/channel.py).
//
// This is in C++ so that it holds the GIL from `socket` to `close`. Some apps close every
// descriptor and then open files of their own, and our bytes must never land in one of those.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>

#include "interpreter.h"

namespace holopool::python {
namespace {

constexpr timeval kSendTimeout{2, 0};

bool send_all(int connection, const sockaddr_un& address, socklen_t length, const nb::bytes& data) {
  setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &kSendTimeout, sizeof kSendTimeout);
  while (connect(connection, reinterpret_cast<const sockaddr*>(&address), length))
    if (errno != EINTR) return false;
  for (size_t sent = 0; sent < data.size();) {
    const ssize_t count = send(connection, data.c_str() + sent, data.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    sent += std::max<ssize_t>(count, 0);
  }
  return true;
}

// `name` is in Linux's abstract namespace, which has no files. Returns whether all was sent.
bool send_to_socket(const char* name, nb::bytes data) {
  sockaddr_un address{AF_UNIX, {}};
  const size_t size = strnlen(name, sizeof address.sun_path - 1);
  memcpy(address.sun_path + 1, name, size);
  const int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connection < 0) return false;
  const bool sent = send_all(connection, address, offsetof(sockaddr_un, sun_path) + 1 + size, data);
  close(connection);
  return sent;
}

}  // namespace

void bind_channel(nb::module_& module) { module.def("send_to_socket", send_to_socket); }

}  // namespace holopool::python
