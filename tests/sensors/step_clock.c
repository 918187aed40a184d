/* Preloaded into the nodes, this steps the wall clock for them alone: what they read, and what the kernel
 * stamps their datagrams with. The step is the 64-bit count of nanoseconds in the file $CLOCK_STEP_FILE. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static volatile long long none, *step_ns = &none;

__attribute__((constructor)) static void map_step(void) {
  int file = open(getenv("CLOCK_STEP_FILE"), O_RDONLY);
  step_ns = mmap(NULL, sizeof none, PROT_READ, MAP_SHARED, file, 0);
  close(file);
}

static void shift(struct timespec *time) {
  long long ns = time->tv_sec * 1000000000LL + time->tv_nsec + *step_ns;
  *time = (struct timespec){ns / 1000000000, ns % 1000000000};
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  static __typeof__(clock_gettime) *real;
  real = real ?: dlsym(RTLD_NEXT, "clock_gettime");
  int result = real(clock, time);
  if (clock == CLOCK_REALTIME) shift(time);
  return result;
}

int recvmmsg(int socket, struct mmsghdr *messages, unsigned most, int flags, struct timespec *timeout) {
  static __typeof__(recvmmsg) *real;
  real = real ?: dlsym(RTLD_NEXT, "recvmmsg");
  int count = real(socket, messages, most, flags, timeout);
  for (int i = 0; i < count; i++) shift((struct timespec *)CMSG_DATA(CMSG_FIRSTHDR(&messages[i].msg_hdr)));
  return count;
}
