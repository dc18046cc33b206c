package console

import (
	"encoding/json"
	"net/http"
	"net/url"
	"testing"

	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/ledger/passkey"
	"github.com/outseal/outseal/ledger/proof"
)

func TestRepeatedDecisionIsRecordedOnce(t *testing.T) {
	s := newConsoleFixture(t)
	ana, bo := s.signIn("ana", admin.RoleApprover), s.signIn("bo", admin.RoleApprover)
	id := s.submitWithSubject("sam@stranger.example", "Wire transfer")
	approved, denial := ana.getDecisionForm("messages/"+id, "approve"), ana.getDecisionForm("messages/"+id, "deny")
	for range 2 {
		ana.post("decide", approved).requireStatus(http.StatusOK, "More approvals are needed")
		s.requireState(id, item.Held)
	}
	for range 2 {
		bo.post("decide", approved).requireStatus(http.StatusOK, "Approved 1 message")
	}
	ana.post("decide", denial).requireStatus(http.StatusConflict, "The message is queued, so it cannot be denied")
	s.requireRecordCount(chain.MessageVote, 1)
	s.requireRecordCount(chain.MessageApproved, 1)
}

func (f *consoleFixture) failDelivery(id string) {
	delivery, err := f.services.Queue.BeginDelivery(f.getDetail(id).ID)
	requireNoError(f.t, err)
	requireNoError(f.t, delivery.RecordResults("", delivery.CopyReplyPerRecipient(queue.Reply{Result: item.ResultBounced, Code: 550, Text: "no such user"})))
}

func TestStaleDecisionIsRejected(t *testing.T) {
	s := newConsoleFixture(t)
	ana, bo := s.signIn("ana", admin.RoleApprover), s.signIn("bo", admin.RoleApprover)
	id, other := s.submitWithSubject("team@corp.example", "Report"), s.getDetail(s.submitWithSubject("sam@stranger.example", "Other"))
	s.failDelivery(id)
	ana.get("?tray=trouble").requireStatus(http.StatusOK, "Report").requireAbsent("Other")
	resend, closing := ana.getDecisionForm("messages/"+id, "resend"), ana.getDecisionForm("messages/"+id, "close")
	ana.post("decide", resend).requireStatus(http.StatusOK)
	s.failDelivery(id)
	ana.post("decide", resend).requireStatus(http.StatusOK)
	bo.post("decide", resend).requireStatus(http.StatusConflict, "changed since it was displayed")
	ana.post("decide", closing).requireStatus(http.StatusConflict)
	s.requireState(id, item.Failed)
	s.requireRecordCount(chain.MessageRequeued, 1)

	for binding, status := range map[chain.Digest]int{s.getDetail(id).Binding: http.StatusConflict, {}: http.StatusBadRequest} {
		other.Binding = binding
		ana.post("decide", url.Values{"step": {"approve"}, "seen": {formatRevisionToken(other.Summary)}}).requireStatus(status)
	}
	s.requireState(other.ID.String(), item.Held)
}

func TestApprovalTrustsRecipientUntilRevoked(t *testing.T) {
	s := newConsoleFixture(t)
	v, id := s.signIn("ana", admin.RoleApprover), s.submitWithSubject("sam@stranger.example", "First")
	form := v.getDecisionForm("messages/"+id, "approve")
	form["trust"] = v.get("messages/" + id).findMatches(`name="trust" value="([^"]+)"`)
	v.post("decide", form).requireStatus(http.StatusOK)
	s.requireState(s.submitWithSubject("sam@stranger.example", "Second"), item.Queued)
	trusts := v.get("controls").requireStatus(http.StatusOK, "sam@stranger.example").findMatches(`name="id" value="([^"]+)"`)
	v.post("trust/revoke", url.Values{"id": trusts}).requireStatus(http.StatusOK)
	s.requireState(s.submitWithSubject("sam@stranger.example", "Third"), item.Held)
}

func TestApprovalRequiresMatchingPasskeySignature(t *testing.T) {
	s := newConsoleFixture(t)
	s.RequirePasskey = true
	v := s.signIn("ana", admin.RoleApprover)
	id, other := s.submitWithSubject("sam@stranger.example", "One"), s.submitWithSubject("kim@stranger.example", "Two")
	form := func(id string) url.Values { return v.getDecisionForm("messages/"+id, "approve") }
	v.post("decide", form(id)).requireStatus(http.StatusForbidden, "must be signed")

	s.RequirePasskey = false
	key, otherUserKey := v.enrolPasskey(), s.signIn("bo", admin.RoleApprover).enrolPasskey()
	wrongOriginKey := key
	wrongOriginKey.origin = "http://localhost:3000"
	v.post("decide", form(id)).requireStatus(http.StatusForbidden)
	v.post("decide", otherUserKey.signForm(v, "decide/challenge", form(id))).requireStatus(http.StatusForbidden)
	v.post("decide", wrongOriginKey.signForm(v, "decide/challenge", form(id))).requireStatus(http.StatusForbidden)
	for _, signed := range []url.Values{form(other), v.getDecisionForm("messages/"+id, "deny")} {
		swapped := form(id)
		swapped["passkey"] = key.signForm(v, "decide/challenge", signed)["passkey"]
		v.post("decide", swapped).requireStatus(http.StatusBadRequest, "signed something else")
	}
	s.requireState(id, item.Held)
	v.post("decide", key.signForm(v, "decide/challenge", form(id))).requireStatus(http.StatusOK)
	v.get("messages/"+id).requireStatus(http.StatusOK, "signed with a passkey")
}

func TestBulkApprovalSignatureVerifiesPerMessage(t *testing.T) {
	s := newConsoleFixture(t)
	v := s.signIn("ana", admin.RoleAdmin)
	key := v.enrolPasskey()
	one, two, denied, unlisted := s.submitWithSubject("a@x.example", "One"), s.submitWithSubject("b@x.example", "Two"), s.submitWithSubject("c@x.example", "Gone"), s.submitWithSubject("d@x.example", "Later")
	form := key.signForm(v, "decide/challenge", v.getDecisionForm("review?"+url.Values{"id": {one, denied, two}}.Encode(), "approve"))
	v.post("decide", v.getDecisionForm("messages/"+denied, "deny")).requireStatus(http.StatusOK)
	v.post("decide", form).requireStatus(http.StatusConflict, "2 other decisions went through", "The message is denied")
	s.requireState(two, item.Queued)
	s.requireState(unlisted, item.Held)

	p, err := proof.Parse([]byte(v.get("messages/" + one + "/proof").requireStatus(http.StatusOK).requireAbsent(two).body))
	requireNoError(t, err)
	_, err = p.Verify(s.services.Ledger.Signer.PublicKey())
	requireNoError(t, err)
	var approved, enrolment chain.Record
	requireNoError(t, json.Unmarshal([]byte(p.Records[1].Line), &approved))
	requireNoError(t, json.Unmarshal([]byte(p.Enrolments[0].Line), &enrolment))
	detail := p.Content[approved.DetailSHA256]
	requireNoError(t, passkey.ParseDecision(approved, detail).Verify(enrolment))
	for name, alter := range map[string]func(approved, enrolment *chain.Record){
		"payload":   func(r, _ *chain.Record) { r.PayloadSHA256[0]++ },
		"envelope":  func(r, _ *chain.Record) { r.EnvelopeSHA256[0]++ },
		"step":      func(r, _ *chain.Record) { r.Type = chain.MessageRequeued },
		"person":    func(r, _ *chain.Record) { r.Actor = "user:bo" },
		"key":       func(_, r *chain.Record) { r.DetailSHA256[0]++ },
		"enrolment": func(_, r *chain.Record) { r.Type = chain.PasskeyRemoved },
	} {
		approved, enrolment := approved, enrolment
		alter(&approved, &enrolment)
		if passkey.ParseDecision(approved, detail).Verify(enrolment) == nil {
			t.Errorf("the assertion verifies with a different %s", name)
		}
	}
}
