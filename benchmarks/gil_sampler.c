/* Counts the ticks of CPU time at which the running thread held the GIL, and did not. */
#include <signal.h>
#include <sys/time.h>

extern int PyGILState_Check(void);
volatile long ticks[2];

static void sample(int number) { ticks[PyGILState_Check() != 0]++; }

void start(void) {
    struct sigaction action = {.sa_handler = sample, .sa_flags = SA_RESTART};
    struct itimerval every = {{0, 1000}, {0, 1000}};
    sigaction(SIGPROF, &action, 0);
    setitimer(ITIMER_PROF, &every, 0);
}

void stop(void) {
    struct itimerval never = {{0, 0}, {0, 0}};
    setitimer(ITIMER_PROF, &never, 0);
}
