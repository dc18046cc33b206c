//go:build integration

package faults

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

// startOnSmallDisk mounts a 64 MB file system, and starts a server with its data directory there.
func startOnSmallDisk(t *testing.T, args ...string) *loadGenerator {
	disk := t.TempDir()
	testenv.RequireNoError(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=64m"))
	t.Cleanup(func() { testenv.RequireNoError(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	l := newLoadGenerator(t, args...)
	l.DataDirectory = filepath.Join(disk, "data")
	l.Start()
	return l
}

// fillDisk fills the file system of dir, except for remainingBytes.
func fillDisk(t *testing.T, dir string, remainingBytes int64) (free func()) {
	f, err := os.CreateTemp(filepath.Dir(dir), "ballast")
	testenv.RequireNoError(t, err)
	var size int64
	for block := make([]byte, 1<<20); err == nil; {
		var n int
		n, err = f.Write(block)
		size += int64(n)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	testenv.RequireNoError(t, errors.Join(f.Truncate(size-remainingBytes), f.Close()))
	return func() { testenv.RequireNoError(t, os.Remove(f.Name())) }
}

func TestFullDiskSuspendsMailUntilSpaceIsFreed(t *testing.T) {
	t.Parallel()
	if !testenv.EnterMountNamespace(t) {
		return
	}
	l := startOnSmallDisk(t, "--reserve-mb", "16")
	// The second iteration leaves no free space.
	for i, leave := range []int64{8 << 20, 0} {
		testenv.RequireNoError(t, l.sendRequests(20))
		l.drainAndVerify()
		to := "guest" + string(rune('a'+i)) + "@stranger.example"
		held, sent := l.SendMailExpectingStatus("held", testenv.BuildMail(to, "Waiting", "Hello."), to), l.countDelivered()

		free := fillDisk(t, l.DataDirectory, leave)
		testenv.WaitUntil(t, "the full disk is recorded", func() bool { return len(l.ListRecords("--type", "DISK_FULL")) == i+1 })
		testenv.AssertContains(t, l.Log.String(), "alert: DISK_FULL", "reserve_mb is 16")
		for _, size := range []int{100, 1 << 20} {
			testenv.AssertContains(t, l.SendMail(testenv.BuildMail(testenv.InternalRecipient, "No room", testenv.GenerateFiller(size)), testenv.InternalRecipient), "452 4.3.1")
		}
		ready, _ := l.CallAPI(http.MethodGet, "/readyz", "")
		for _, status := range []int{ready, l.SendViaResendAPI(testenv.BuildResendBody(testenv.InternalRecipient, "No room.")).Status, l.FetchViaProxy(http.MethodGet, "https://tools.example/", "").Status} {
			if status != http.StatusServiceUnavailable {
				t.Errorf("got %d on a full disk", status)
			}
		}
		l.RunCommand("approve", held).RequireSuccess()
		if state := l.GetMessage(held).State; state != item.Queued || l.countDelivered() != sent {
			t.Errorf("approved mail is %s, and %d messages were sent", state, l.countDelivered()-sent)
		}

		free()
		l.WaitForState(held, item.Sent)
		testenv.WaitUntil(t, "the room is recorded", func() bool { return len(l.ListRecords("--type", "DISK_FREED")) == i+1 })
	}
	l.drainAndVerify()
}

// With no reserve, the ledger's own writes fail with ENOSPC.
func TestDiskFullUnderLoadLosesNoMessages(t *testing.T) {
	t.Parallel()
	if !testenv.EnterMountNamespace(t) {
		return
	}
	l := startOnSmallDisk(t, "--reserve-mb", "0")
	testenv.RequireNoError(t, l.sendRequests(20))
	free := fillDisk(t, l.DataDirectory, 0)
	// The log is preallocated. When that space is exhausted, mail is rejected or the process exits.
	if l.sendRequests(100_000) == nil {
		t.Fatal("a full disk took everything")
	}
	l.Kill()
	free()
	free = fillDisk(t, l.DataDirectory, 0)
	testenv.AssertContains(t, requireStartFailure(l.Server), "no space left on device")
	free()
	l.Start()
	l.drainAndVerify()
}
