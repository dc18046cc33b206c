package ledger

import (
	"time"

	"golang.org/x/sys/unix"
)

// readSuspendTime returns how long the system has been suspended since boot. Go's monotonic clock omits that time, so a
// resume would be detected as a clock step.
func readSuspendTime() time.Duration {
	var with, without unix.Timespec
	if unix.ClockGettime(clockWithSuspend, &with) != nil || unix.ClockGettime(clockWithoutSuspend, &without) != nil {
		return 0
	}
	return time.Duration(with.Nano() - without.Nano())
}
