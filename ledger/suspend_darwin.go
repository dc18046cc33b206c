package ledger

import "golang.org/x/sys/unix"

const clockWithSuspend, clockWithoutSuspend = unix.CLOCK_MONOTONIC_RAW, unix.CLOCK_UPTIME_RAW
