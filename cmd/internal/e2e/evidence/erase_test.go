package evidence

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/klauspost/compress/s2"

	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/history"
	"github.com/outseal/outseal/egress/inbound"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

// directoryContainsText reports whether any file under dir contains text, raw or decompressed.
func directoryContainsText(t *testing.T, dir, text string) (found bool) {
	testenv.RequireNoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path) // Directories and sockets have no content.
		var plain []byte
		switch filepath.Ext(path) {
		case ".s2":
			plain, _ = io.ReadAll(s2.NewReader(bytes.NewReader(data)))
		case ".sst":
			plain = readSSTableContents(t, data)
		}
		found = found || bytes.Contains(data, []byte(text)) || bytes.Contains(plain, []byte(text))
		return nil
	}))
	return found
}

// readSSTableContents returns every key and value of a Pebble table, including deleted and overwritten ones.
func readSSTableContents(t *testing.T, file []byte) (all []byte) {
	var opts pebble.Options
	opts.EnsureDefaults()
	table, err := sstable.NewMemReader(file, opts.MakeReaderOptions())
	if err != nil {
		return nil // The server is still writing the table.
	}
	defer table.Close()
	entries, err := table.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles)
	testenv.RequireNoError(t, err)
	for entry := entries.First(); entry != nil; entry = entries.Next() {
		value, _, err := entry.Value(nil)
		testenv.RequireNoError(t, err)
		all = append(all, slices.Concat(entry.K.UserKey, value, testenv.DecompressValue(value))...)
	}
	testenv.RequireNoError(t, entries.Close())
	return all
}

// countIndexKeys counts the index keys and thread entries that match address a.
func countIndexKeys(t *testing.T, dir string, a mime.Address) (keys int) {
	l, err := ledger.Open(dir, ledger.Options{ReadOnly: true})
	testenv.RequireNoError(t, err)
	defer l.Close()
	testenv.RequireNoError(t, l.View(func(r *ledger.Reader) error {
		for _, term := range []ledger.IndexKey{queue.DeriveRecipientKey(r, a), inbound.DeriveCorrespondentKey(r, a), history.DeriveMentionKey(r, a)} {
			for range r.Lookup(term, ledger.Ascending) {
				keys++
			}
		}
		for thread := range history.ScanThreads(r, chain.ComputeMinID(l.Now().AddDate(-1, 0, 0))) {
			if history.IsParticipant(r, thread, a) {
				keys++
			}
		}
		return nil
	}))
	return keys
}

func TestEraseAddressCoversAllContentKinds(t *testing.T) {
	t.Parallel()
	p := testenv.StartServerWithMockModel(t, testenv.DefaultPolicy, testenv.EchoSendToolCall)
	name, inbound, laterTurn, unrelated := strings.ToLower(rand.Text()), rand.Text(), rand.Text(), rand.Text()
	address, friend := name+"@client.example", mime.Address("friend@client.example")
	post := func(path, body string) string {
		status, reply := p.CallAPI(http.MethodPost, path, body)
		if status != http.StatusCreated {
			t.Fatal(status, reply)
		}
		return testenv.IDPattern.FindString(reply)
	}
	post("/v1/inbound", fmt.Sprintf(`{"from":%q,"cc":[%q],"text":%q,"message_id":"q@client.example"}`, address, friend, inbound))
	other := post("/v1/inbound", `{"from":"other@client.example","text":"hello"}`)
	post("/v1/events", fmt.Sprintf(`{"kind":"intent","to":[%q],"text":"and tell %s"}`, address, friend))
	c := p.NewConversation()
	c.SendUserMessage("Write to " + address + " and " + string(friend))
	c.SendUserMessage("The customer's diagnosis is " + laterTurn)
	p.NewConversation().SendUserMessage(unrelated)
	id := p.SendMailExpectingStatus("held", testenv.BuildMail(address, "Re", "Hello", "In-Reply-To: <q@client.example>"), address)
	p.RunCommand("approve", id, "--trust", address).RequireSuccess()
	p.WaitForState(id, item.Sent)
	p.RunCommand("authorize", testenv.WriteTempFile(t, "a.eml", testenv.BuildMail(address, "Later", "x")), "--from", testenv.AgentAddress, "--to", address).RequireSuccess()
	p.Stop()
	if countIndexKeys(t, p.DataDirectory, mime.Address(address)) < 5 || countIndexKeys(t, p.DataDirectory, friend) < 3 {
		t.Fatal("the addresses were not indexed")
	}

	p.Start()
	testenv.AssertContains(t, p.RunCommand("erase", "--address", address).RequireSuccess(), "erased inbound", "erased context", "erased message", "erased detail")
	for text, expected := range map[string]bool{name: false, inbound: false, laterTurn: false, unrelated: true} {
		if directoryContainsText(t, p.DataDirectory, text) != expected {
			t.Errorf("%s: on the disk should be %v", text, expected)
		}
	}
	if len(p.ListRecords("--type", "TRUST_REVOKED")) != 1 || len(p.ListRecords("--type", "AUTHORIZATION_EXPIRED")) != 1 {
		t.Error("the trust and the authorization did not end on record")
	}
	hold := testenv.IDPattern.FindString(p.RunCommand("legal-hold", "place", "--message", other).RequireSuccess())
	p.RunCommand("erase", "--message", other).AssertFailure(1, "KEPT inbound")
	p.RunCommand("verify").RequireSuccess()
	p.RunCommand("legal-hold", "lift", hold).RequireSuccess()
	testenv.AssertContains(t, p.RunCommand("erase", "--message", other).RequireSuccess(), "erased inbound")
	p.RunCommand("why", id).RequireSuccess()
	p.Stop()
	p.RunCommand("verify").RequireSuccess()
	if keys := countIndexKeys(t, p.DataDirectory, mime.Address(address)) + countIndexKeys(t, p.DataDirectory, friend); keys > 0 {
		t.Errorf("%d keys still confirm an address", keys)
	}
}

func TestLegalHoldRetainsEntireConversation(t *testing.T) {
	t.Parallel()
	p := testenv.StartServerWithMockModel(t, testenv.DefaultPolicy, testenv.EchoSendToolCall)
	c := p.NewConversation()
	for _, turn := range []string{"Start with ann@client.example", "Then " + testenv.ExternalRecipient, "Finish"} {
		c.SendUserMessage(turn)
	}
	p.RunCommand("legal-hold", "place", "--address", testenv.ExternalRecipient).RequireSuccess()
	if r := p.RunCommand("erase", "--address", "ann@client.example"); strings.Count(r.Stdout, "KEPT context") != 3 || strings.Contains(r.Stdout, "erased") {
		t.Error(r.Stdout, r.Stderr)
	}
}
