//go:build !linux && !darwin

package ledger

import "golang.org/x/sys/unix"

// On these platforms a suspend counts as a clock step.
const clockWithSuspend, clockWithoutSuspend = unix.CLOCK_MONOTONIC, unix.CLOCK_MONOTONIC
