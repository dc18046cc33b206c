package deploy

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
)

func TestGracefulShutdownLosesNoMessages(t *testing.T) {
	// With no grace period, only the in-flight delivery completes; the others remain queued until the next start.
	for grace, drained := range map[string]int{"10m": 3, "0s": 1} {
		t.Run(grace, func(t *testing.T) {
			t.Parallel()
			s := testenv.NewServer(t, testenv.DefaultPolicy, "--anchor", t.TempDir(), "--upstream-connections", "1", "--shutdown-grace", grace)
			arrived, release := s.BlockUpstream()
			s.Start()
			held := s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Held", "Hello."), testenv.ExternalRecipient)
			var ids []string
			for i := range 3 {
				ids = append(ids, s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, fmt.Sprint(i), "Hello."), testenv.InternalRecipient))
			}
			idle, err := net.Dial("tcp", s.Addresses["smtp"])
			testenv.RequireNoError(t, err)
			defer idle.Close()

			<-arrived
			testenv.RequireNoError(t, s.Process.Process.Signal(syscall.SIGTERM))
			testenv.WaitUntil(t, "intake has stopped", func() bool {
				conn, err := net.Dial("tcp", s.Addresses["smtp"])
				if err == nil {
					conn.Close()
				}
				return err != nil
			})
			close(release)
			<-s.Exited
			s.Stop()
			if sent := len(s.ListRecords("--type", "sent")); sent < drained || sent != len(s.SMTPUpstream.ListMails()) {
				t.Errorf("%d are recorded as sent and %d arrived, expected at least %d", sent, len(s.SMTPUpstream.ListMails()), drained)
			}
			testenv.AssertContains(t, s.RunCommand("verify").RequireSuccess(), " 0 records not yet anchored")

			s.Start()
			for _, id := range ids {
				s.WaitForState(id, item.Sent)
			}
			s.WaitForState(held, item.Held)
			s.SMTPUpstream.WaitForMails(3)
		})
	}
}

func TestPolicyReloadsOnConfigMapUpdate(t *testing.T) {
	t.Parallel()
	volume, generation := t.TempDir(), 0
	resolvePath := func(name string) string { return filepath.Join(volume, name) }
	// A kubelet writes a new directory, points the ..data symlink to it, and removes the old one.
	update := func(policy string) {
		generation++
		directory := fmt.Sprint("..", generation)
		testenv.RequireNoError(t, os.Mkdir(resolvePath(directory), 0o755))
		testenv.RequireNoError(t, os.WriteFile(resolvePath(directory+"/policy.yaml"), []byte(policy), 0o644))
		testenv.RequireNoError(t, os.Symlink(directory, resolvePath("..data_tmp")))
		testenv.RequireNoError(t, os.Rename(resolvePath("..data_tmp"), resolvePath("..data")))
		testenv.RequireNoError(t, os.RemoveAll(resolvePath(fmt.Sprint("..", generation-1))))
	}
	update(testenv.DefaultPolicy)
	testenv.RequireNoError(t, os.Symlink("..data/policy.yaml", resolvePath("policy.yaml")))
	s := testenv.StartServer(t, "", "--policy", resolvePath("policy.yaml"))
	s.SendMailExpectingStatus("queued", testenv.BuildMail(testenv.InternalRecipient, "Before", "One."), testenv.InternalRecipient)
	update("internal_domains: [other.example]\n")
	testenv.WaitUntil(t, "the policy is reloaded", func() bool { return strings.Contains(s.Log.String(), "policy reloaded") })
	s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.InternalRecipient, "After", "Two."), testenv.InternalRecipient)
}

// A restart would not free disk space, so only the readiness probe fails.
func TestFullDiskFailsOnlyReadinessProbe(t *testing.T) {
	t.Parallel()
	s := testenv.StartServer(t, testenv.DefaultPolicy, "--reserve-mb", "4000000000")
	for path, expected := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable} {
		if status, reply := s.CallAPI(http.MethodGet, path, ""); status != expected {
			t.Errorf("%s answered %d %s", path, status, reply)
		}
	}
	testenv.AssertContains(t, scrapeMetrics(s), "outseal_ready 0")
}
