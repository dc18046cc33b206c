//go:build integration

package hub

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outseal/outseal/cmd/internal/hub"
	"github.com/outseal/outseal/cmd/internal/peer"
	"github.com/outseal/outseal/cmd/internal/testenv"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger/chain"
)

// testFleet is a dedicated database and its hub replicas.
type testFleet struct {
	t           *testing.T
	databaseURL string
	replicas    []hubReplica
	// url is the hub URL for sidecars.
	url string
}

// databaseCount makes each fleet's database name unique.
var databaseCount atomic.Int64

// getSharedDatabase returns the package's PostgreSQL, and starts it on first use.
func getSharedDatabase(t *testing.T) peer.PostgresServer {
	sharedDatabase.once.Do(func() { sharedDatabase.PostgresServer, sharedDatabase.err = peer.StartPostgres(context.Background()) })
	testenv.RequireNoError(t, sharedDatabase.err)
	return sharedDatabase.PostgresServer
}

func startTestFleet(t *testing.T, args ...string) *testFleet {
	db := getSharedDatabase(t)
	name := fmt.Sprint("fleet_", databaseCount.Add(1))
	f := &testFleet{t: t, databaseURL: db.URL}
	testenv.RequireNoError(t, f.execSQL("CREATE DATABASE "+name))
	f.databaseURL = strings.Replace(db.URL, "/postgres?", "/"+name+"?pool_max_conns=4&", 1)
	f.url = "http://" + f.addReplica(args...).Addresses["listen"]
	return f
}

func (f *testFleet) execSQL(statement string) error {
	conn, err := pgx.Connect(f.t.Context(), strings.Replace(f.databaseURL, "pool_max_conns=4&", "", 1))
	testenv.RequireNoError(f.t, err)
	defer conn.Close(f.t.Context())
	_, err = conn.Exec(f.t.Context(), statement)
	return err
}

// hubReplica is `outseal hub serve` in a separate process. It restarts on the same port.
type hubReplica struct{ *testenv.Server }

func (f *testFleet) addReplica(args ...string) hubReplica {
	r := hubReplica{testenv.NewServer(f.t, "", append([]string{"hub", "serve", "--database", f.databaseURL}, args...)...)}
	r.Addresses = map[string]string{"listen": "127.0.0.1:0"}
	r.start()
	f.replicas = append(f.replicas, r)
	return r
}

func (r hubReplica) start() {
	r.T.Helper()
	process, exited := testenv.NewOutsealProcess(append(r.Args, "--listen", r.Addresses["listen"])...), make(chan struct{})
	r.Process, r.Log, r.Exited = process, new(testenv.LockedBuffer), exited
	process.Stderr = r.Log
	testenv.RequireNoError(r.T, process.Start())
	go func() {
		_ = process.Wait() // Stop reads the exit code.
		close(exited)
	}()
	testenv.WaitUntil(r.T, "the hub is ready or fails", func() bool {
		return testenv.ReadyLinePattern.MatchString(r.Log.String()) || strings.Contains(r.Log.String(), "outseal: ")
	})
	ready := testenv.ReadyLinePattern.FindStringSubmatch(r.Log.String())
	if ready == nil {
		r.T.Fatal(r.Log)
	}
	r.Addresses["listen"] = strings.TrimPrefix(ready[1], "listen=")
}

func (f *testFleet) runCommand(args ...string) testenv.CommandResult {
	return testenv.RunOutseal(f.t, slices.Concat([]string{"hub"}, args, []string{"--database", f.databaseURL})...)
}

func (f *testFleet) enrollSidecar(name string) (flags []string) {
	// The token file uses Notepad's encoding.
	token := "\uFEFF" + strings.TrimSpace(f.runCommand("enroll", name).RequireSuccess()) + "\r\n"
	return []string{"--hub", f.url + "/", "--hub-token-file", testenv.WriteTempFile(f.t, "token", token)}
}

func (f *testFleet) startSidecar(name, policy string, args ...string) *testenv.Server {
	f.t.Helper()
	s := testenv.StartServer(f.t, policy, append(f.enrollSidecar(name), args...)...)
	f.waitForLedger(name, "is online", func(l hub.Ledger) bool { return l.IsOnline && l.Size > 0 })
	return s
}

func (f *testFleet) listLedgers() []hub.Ledger {
	return testenv.DecodeJSONLines[hub.Ledger](f.t, f.runCommand("roster", "--json").RequireSuccess())
}

// waitForLedger waits until a ledger whose label starts with label satisfies ok.
func (f *testFleet) waitForLedger(label, description string, ok func(hub.Ledger) bool) {
	f.t.Helper()
	testenv.WaitUntil(f.t, label+" "+description, func() bool {
		return slices.ContainsFunc(f.listLedgers(), func(l hub.Ledger) bool { return strings.HasPrefix(l.Label, label) && ok(l) })
	})
}

func (f *testFleet) searchMessages(args ...string) []view.Summary {
	f.t.Helper()
	return testenv.DecodeJSONLines[view.Summary](f.t, f.runCommand(append([]string{"search", "--json"}, args...)...).RequireSuccess())
}

func (f *testFleet) waitForState(id string, state item.State) {
	f.t.Helper()
	testenv.WaitUntil(f.t, id+" is "+string(state)+" at the hub", func() bool { return len(f.searchMessages(id, "--state", string(state))) == 1 })
}

// waitForReplication waits until the hub's copy is the sidecar's ledger, byte for byte.
func (f *testFleet) waitForReplication(label string, s *testenv.Server) {
	f.t.Helper()
	testenv.WaitUntil(f.t, "the hub has all of "+label, func() bool { return f.runCommand("export", label).Stdout == s.RunCommand("export").RequireSuccess() })
}

// listHubRecords returns the hub's own records of some types, as "TYPE cause".
func (f *testFleet) listHubRecords(types string) (steps []string) {
	for _, entry := range testenv.DecodeJSONLines[struct{ Record chain.Record }](f.t, f.runCommand("log", "--ledger", "hub", "--type", types, "--json").RequireSuccess()) {
		steps = append(steps, strings.TrimSpace(string(entry.Record.Type)+" "+entry.Record.Cause))
	}
	return steps
}

func (f *testFleet) waitForHubRecords(types string, expected ...string) {
	f.t.Helper()
	testenv.WaitUntil(f.t, fmt.Sprint("the hub has recorded ", expected), func() bool { return len(f.listHubRecords(types)) >= len(expected) })
	if actual := f.listHubRecords(types); !slices.Equal(actual, expected) {
		f.t.Errorf("the hub recorded %q, expected %q", actual, expected)
	}
}
