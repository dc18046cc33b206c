package evidence

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
)

var writeFixtureFlag = flag.String("write-fixture", "", "write testdata/ledgers/`NAME` with this build")

const fixtureDirectory = "testdata/ledgers"

// writeLedgerFixture writes a ledger with a rotated key and one sent, one erased and one held message.
func writeLedgerFixture(t *testing.T, dir string) {
	s := testenv.StartServer(t, testenv.DefaultPolicy)
	key, sent := getPublicKey(s), s.SendMailAndWait("Sent", strings.Repeat("long enough for a file\r\n", 12_000))
	s.SendMailAndWait("Packed", strings.Repeat("long enough to be compressed\r\n", 1000))
	s.RunCommand("erase", "--message", s.SendMailAndWait("Erased", "x")).RequireSuccess()
	s.RunCommand("rotate-key").RequireSuccess()
	s.SendMailExpectingStatus("held", testenv.BuildMail(testenv.ExternalRecipient, "Held", "Hello"), testenv.ExternalRecipient)
	proof, err := os.ReadFile(writeProofFile(s, s.SendMailAndWait("Proved", "y")))
	testenv.RequireNoError(t, err)
	s.WaitForState(sent, item.Sent)
	s.Stop()
	testenv.RequireNoError(t, os.RemoveAll(dir))
	for _, name := range []string{"ledger", "content"} {
		testenv.RequireNoError(t, os.CopyFS(filepath.Join(dir, "data", name), os.DirFS(filepath.Join(s.DataDirectory, name))))
	}
	testenv.RequireNoError(t, os.Mkdir(filepath.Join(dir, "data/keys"), 0o755))
	for _, name := range []string{"keys/ledger.json", "checkpoint"} {
		data, err := os.ReadFile(filepath.Join(s.DataDirectory, name))
		testenv.RequireNoError(t, err)
		testenv.RequireNoError(t, os.WriteFile(filepath.Join(dir, "data", name), data, 0o644))
	}
	testenv.RequireNoError(t, os.WriteFile(filepath.Join(dir, "key"), []byte(key+"\n"), 0o644))
	testenv.RequireNoError(t, os.WriteFile(filepath.Join(dir, "proof.json"), proof, 0o644))
}

func TestEveryReleasedFormatOpens(t *testing.T) {
	t.Parallel()
	if *writeFixtureFlag != "" {
		writeLedgerFixture(t, filepath.Join(fixtureDirectory, *writeFixtureFlag))
	}
	releases, err := os.ReadDir(fixtureDirectory)
	testenv.RequireNoError(t, err)
	for _, release := range releases {
		// Retention must not expire the fixture's mail during the test, regardless of its age.
		dir, s := filepath.Join(fixtureDirectory, release.Name()), testenv.NewServer(t, testenv.DefaultPolicy, "--retain-mail-days", "0")
		key := filepath.Join(dir, "key")
		testenv.RequireNoError(t, os.CopyFS(s.DataDirectory, os.DirFS(filepath.Join(dir, "data"))))
		testenv.RunOutseal(t, "verify", "--proof", filepath.Join(dir, "proof.json"), "--key", key).RequireSuccess()
		s.Start()
		testenv.AssertContains(t, s.RunCommand("find", "--to", testenv.InternalRecipient).RequireSuccess(), "Sent")
		s.RunCommand("approve", testenv.DecodeJSONLines[view.Summary](t, s.RunCommand("holds", "--json").RequireSuccess())[0].ID.String()).RequireSuccess()
		s.SMTPUpstream.WaitForMails(1)
		s.RunCommand("verify", "--key", key).RequireSuccess()
	}
}
