package rpc

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"testing"

	"github.com/outseal/outseal/egress/approval"
)

// deliveryOrderSQL matches the encoded input as text, so it depends on the JSON encoding of a decision.
func TestDeliveryOrderPatternsMatchOnlyReleaseVotes(t *testing.T) {
	patterns := regexp.MustCompile(`position\('([^']+)' IN input\)`).FindAllStringSubmatch(deliveryOrderSQL, -1)
	for action, expected := range map[approval.Action]bool{approval.ActionApprove: true, approval.ActionResend: true, approval.ActionDeny: false, approval.ActionWithdraw: false, approval.ActionClose: false} {
		input, err := json.Marshal(approval.Decision{Action: action, Note: patterns[0][1]})
		if err != nil {
			t.Fatal(err)
		}
		hasMatch := slices.ContainsFunc(patterns, func(pattern []string) bool { return bytes.Contains(input, []byte(pattern[1])) })
		if hasMatch != expected || isReleaseAction(action) != expected {
			t.Errorf("%s: SQL match = %v, isReleaseAction = %v, expected %v", action, hasMatch, isReleaseAction(action), expected)
		}
	}
}
