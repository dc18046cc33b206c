package imapd

import (
	"bufio"
	"errors"
	"strings"
	"testing"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/gatetest"
	"github.com/outseal/outseal/ledger"
)

func TestAppendRefusesCertainSecrets(t *testing.T) {
	const credential = "vK8q2LmZx7Tp4RwY"
	services := gatetest.OpenServices(t, t.TempDir(), ledger.Options{}, `exemptions: [{name: vault, rules: [secret], when: 'agent.name == "vault"'}]`)
	services.Credentials.Register("upstream_password", credential)
	const header = "From: agent@corp.example\r\nTo: sam@stranger.example\r\n\r\n"
	draft, caller := header+credential+"\r\n", egress.Caller{Agent: "support"}
	// The session has no upstream connection, so it cannot forward the command.
	s := &session{Server: New(Config{Events: services.Events, Spool: services.Spool, Inbound: services.Inbound, Gate: services.Gate}), caller: caller, client: &clientConn{reader: bufio.NewReader(strings.NewReader(draft + "\r\n"))}}
	err := s.handleAppend(&command{args: []string{"Drafts"}, messageLiteral: &literal{size: len(draft), isNonSynchronizing: true}})
	if reply, _ := errors.AsType[commandError](err); !strings.HasPrefix(string(reply), "NO [CANNOT] refused by rule secret") {
		t.Errorf("APPEND returned %v, expected a refusal", err)
	}
	var records string
	if err := services.Ledger.View(func(r *ledger.Reader) error {
		for _, line := range r.ScanLines(1, 100, ledger.Ascending) {
			records += string(line)
		}
		return nil
	}); err != nil || !strings.Contains(records, "INPUT_REJECTED") || !strings.Contains(records, `["secret"]`) {
		t.Errorf("the records are %s, with error %v", records, err)
	}
	if err := errors.Join(
		services.Gate.CheckMailboxAppend(t.Context(), egress.Caller{Agent: "vault"}, []byte(draft)),
		services.Gate.CheckMailboxAppend(t.Context(), caller, []byte(header+"redis://:swordfish@cache\r\n")),
	); err != nil {
		t.Errorf("an exempt draft or an uncertain match was refused: %v", err)
	}
}
