/* Preloaded into Beam's Java job server, which has no option for its address: a server that asks
 * for every interface gets loopback. It is no Python module. */

#define _GNU_SOURCE
#include <netinet/in.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_stream(int socket) {
    int type = 0;
    socklen_t size = sizeof type;
    return getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_STREAM;
}

int bind_on_loopback(int socket, const struct sockaddr *address, socklen_t size) __asm__("bind");

int bind_on_loopback(int socket, const struct sockaddr *address, socklen_t size) {
    /* 127.0.0.1, as a socket that serves both versions of IP spells it. */
    static const unsigned char mapped[16] = {[10] = 0xff, 0xff, 127, 0, 0, 1};
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } own = {0};
    if (size > sizeof own || !is_stream(socket)) return syscall(SYS_bind, socket, address, size);
    memcpy(&own, address, size);
    if (own.any.sa_family == AF_INET && own.four.sin_addr.s_addr == htonl(INADDR_ANY))
        own.four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    if (own.any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&own.six.sin6_addr))
        memcpy(&own.six.sin6_addr, mapped, sizeof mapped);
    return syscall(SYS_bind, socket, &own, size);
}
