package provenance_test

import (
	"fmt"
	"strings"
	"testing"
	"uuid"

	"github.com/outseal/outseal/egress/retention"
)

const longBody = "Your biopsy from last Tuesday shows sarcoidosis, so please book a second appointment this week."

// commonPrefix has more than prefixWordCount words.
var commonPrefix = strings.Repeat("Thank you for shopping with us this year. ", 9)

func newMessageScope(id uuid.UUID) retention.ContentScope {
	return retention.ContentScope{Message: id.String()}
}

func TestErasureComparesWholeBody(t *testing.T) {
	f := newFixture(t)
	var callIDs, messages []uuid.UUID
	for index := range 4 {
		body := fmt.Sprint(commonPrefix, "Order ", 1000+index)
		callIDs = append(callIDs, f.addCall(buildSendArguments(recipient, "Order", body), fmt.Sprint("Task ", index)))
		messages = append(messages, f.addFinishedMail(recipient, "Order", body))
	}
	f.placeLegalHold(messages[1])
	f.assertErasure(newMessageScope(messages[0]), callIDs[:1], nil)
	for index := 1; index < len(messages); index++ {
		f.assertCause(messages[index], callIDs[index])
	}
}

func TestErasureRetainsSourcesAndBasesOfRetainedMail(t *testing.T) {
	for _, scopeKind := range []string{"message", "address", "call"} {
		for _, hasLegalHold := range []bool{true, false} {
			t.Run(fmt.Sprint(scopeKind, "/hasLegalHold=", hasLegalHold), func(t *testing.T) {
				f := newFixture(t)
				base := f.addCall(buildSendArguments(recipient, "Result", longBody), "Write to Ann")
				first := f.addFinishedMail(recipient, "Result", longBody)
				source := f.addCall(buildSendArguments(otherRecipient, "Invoice", "The invoice is due."), "Write to Ann", longBody, "Write to Bob")
				var second uuid.UUID
				if hasLegalHold {
					second = f.addFinishedMail(otherRecipient, "Invoice", "The invoice is due.")
					f.placeLegalHold(second)
				} else {
					second = f.submitMail(otherRecipient, "Invoice", "The invoice is due.")
				}
				scope, retained := newMessageScope(first), []uuid.UUID{base, source}
				switch scopeKind {
				case "address":
					scope = retention.ContentScope{Address: recipient}
				case "call":
					scope, retained = newMessageScope(base), retained[:1]
				}
				f.assertErasure(scope, nil, retained)
				f.assertCause(second, source)
			})
		}
	}
}

func TestErasureIncludesInexactSources(t *testing.T) {
	for _, c := range []struct{ name, arguments, body string }{
		{"template", `{"to":"` + recipient + `","template":"biopsy_result_notification","variables":{"diagnosis":"sarcoidosis"}}`, longBody},
		{"rewritten subject", buildSendArguments(recipient, "Biopsy", "It is sarcoidosis."), "It is sarcoidosis."},
		{"rewritten recipient", buildSendArguments("patient@client.example", "Result", longBody), longBody},
	} {
		for _, hasConcurrentCall := range []bool{true, false} {
			t.Run(fmt.Sprint(c.name, "/hasConcurrentCall=", hasConcurrentCall), func(t *testing.T) {
				f := newFixture(t)
				if hasConcurrentCall {
					f.addCall(buildSendArguments(recipient, "Result", "Parking is free on Sundays."), "Other task")
				}
				call := f.addCall(c.arguments, "Task")
				message := f.addFinishedMail(recipient, "Result", c.body)
				other := f.submitMail(recipient, "Hours", "We open at nine.")
				f.assertErasure(newMessageScope(message), []uuid.UUID{call}, nil)
				f.assertReportOmits(other, "sarcoidosis")
			})
		}
	}
}

func TestErasureIncludesTimeOnlyCause(t *testing.T) {
	f := newFixture(t)
	call := f.addCall(`{"patient":17}`, "Task")
	f.assertErasure(newMessageScope(f.addFinishedMail(recipient, "Result", longBody)), []uuid.UUID{call}, nil)
}

func TestErasureExcludesSourcesOfOtherMessages(t *testing.T) {
	f := newFixture(t)
	otherCall := f.addCall(buildSendArguments(otherRecipient, "News", longBody), "Write to Bob")
	other := f.addFinishedMail(otherRecipient, "News", longBody)
	f.assertErasure(newMessageScope(f.addFinishedMail(recipient, "Hours", "We open at nine.")), nil, nil)
	call := f.addCall(buildSendArguments(recipient, "News", longBody), "Write to Ann")
	f.assertErasure(newMessageScope(f.addFinishedMail(recipient, "News", longBody)), []uuid.UUID{call}, nil)
	f.assertCause(other, otherCall)
}

func TestErasureIncludesLongBodyInAnotherConversation(t *testing.T) {
	f := newFixture(t)
	message := f.addFinishedMail(recipient, "Result", longBody)
	f.assertErasure(newMessageScope(message), []uuid.UUID{f.addCall(`{}`, "Summarize: "+longBody)}, nil)
}

func TestInboundErasureDistinguishesCommonPrefix(t *testing.T) {
	f := newFixture(t)
	first := f.addInbound(recipient, commonPrefix+"Order 1000 is late. Please refund it.")
	truncatedCopy := f.addCall(`{}`, recipient+" wrote: "+commonPrefix+"Order 1000 is late.")
	f.addInbound(recipient, commonPrefix+"Order 1001 is damaged.")
	f.addCall(`{}`, recipient+" wrote: "+commonPrefix+"Order 1001 is damaged.")
	f.assertErasure(newMessageScope(first), []uuid.UUID{truncatedCopy}, nil)
}
