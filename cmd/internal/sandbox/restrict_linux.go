package sandbox

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rootCapabilities are the only capabilities that a command with uid 0 retains. None affects mounts or the init process.
var rootCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID,
}

// restrictThread limits the processes that the calling thread starts.
func restrictThread() error {
	if err := dropCapabilities(); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	// The command shares the wrapper's process group, for the terminal's job control.
	// The server may be in it too, and kill(0, signal) crosses PID namespaces.
	if err := installSeccompFilter(scopeSignals() != nil); err != nil {
		return fmt.Errorf("installing the seccomp filter: %w", err)
	}
	return nil
}

func dropCapabilities() error {
	for capability := uintptr(0); ; capability++ {
		if slices.Contains(rootCapabilities, capability) {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) && capability > unix.CAP_SETFCAP {
			break // The kernel has no more capabilities.
		} else if err != nil {
			return err
		}
	}
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	// Clearing the inheritable set also clears the ambient set.
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return errors.Join(unix.Capset(&header, &sets[0]), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}

// scopeSignals confines signals to the sandbox. It needs Landlock ABI 6 (Linux 6.12).
func scopeSignals() error {
	attributes := unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_SIGNAL}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(ruleset))
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// syscallABI has the numbers of the filtered system calls in one calling convention.
type syscallABI struct{ architecture, ioctl, kill uint32 }

const x32SyscallBit = 0x40000000

// syscallABIs lists, by GOARCH, every convention that a process can use.
var syscallABIs = map[string][]syscallABI{
	"amd64":   {{unix.AUDIT_ARCH_X86_64, 16, 62}, {unix.AUDIT_ARCH_X86_64, x32SyscallBit | 514, x32SyscallBit | 62}, {unix.AUDIT_ARCH_I386, 54, 37}},
	"arm64":   {{unix.AUDIT_ARCH_AARCH64, 29, 129}, {unix.AUDIT_ARCH_ARM, 54, 37}},
	"riscv64": {{unix.AUDIT_ARCH_RISCV64, 29, 129}, {unix.AUDIT_ARCH_RISCV32, 29, 129}},
}

// Offsets in struct seccomp_data. Argument offsets address the low 32 bits (little-endian).
const (
	syscallNumberOffset  = 0
	architectureOffset   = 4
	firstArgumentOffset  = 16
	secondArgumentOffset = 24
)

// installSeccompFilter denies the ioctls that inject terminal input, which the user's shell would run. With denyGroupSignals
// it also denies kill(0, signal).
func installSeccompFilter(denyGroupSignals bool) error {
	var filter []unix.SockFilter
	addDenial := func(architecture, number, argumentOffset, argument uint32) {
		const load, jumpIfEqual = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		filter = append(filter, []unix.SockFilter{
			{Code: load, K: architectureOffset}, {Code: jumpIfEqual, K: architecture, Jf: 5},
			{Code: load, K: syscallNumberOffset}, {Code: jumpIfEqual, K: number, Jf: 3},
			{Code: load, K: argumentOffset}, {Code: jumpIfEqual, K: argument, Jf: 1},
			{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		}...)
	}
	for _, abi := range syscallABIs[runtime.GOARCH] {
		addDenial(abi.architecture, abi.ioctl, secondArgumentOffset, unix.TIOCSTI)
		addDenial(abi.architecture, abi.ioctl, secondArgumentOffset, unix.TIOCLINUX)
		if denyGroupSignals {
			addDenial(abi.architecture, abi.kill, firstArgumentOffset, 0)
		}
	}
	if filter == nil {
		return fmt.Errorf("architecture %s is not supported", runtime.GOARCH)
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
