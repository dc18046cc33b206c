package gate

import (
	"fmt"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

func (ad *admission) checkAuthorization(tx *ledger.Tx) (refusal egress.Refusal, refused bool) {
	ad.item.Seal = chain.SealedOnReceipt
	g := ad.gate
	if g.authorizations.CountOpen(ad.caller.Agent) == 0 && ad.authorizationID == "" && !g.opts.RequireAuthorization {
		return egress.Refusal{}, false
	}
	matchResult, a := g.authorizations.Match(tx.Now(), ad.caller.Agent, ad.newAuthorizationClaim(g.ledger))
	ad.record.Authorization = a.ID
	refusal = newAuthorizationRefusal(matchResult, a, "the bytes or the envelope")
	switch {
	case matchResult == authorization.MatchExact:
		g.authorizations.Close(tx, a)
		ad.item.Seal = chain.PreAuthorized
	case refusal.Cause != "":
	case g.opts.RequireAuthorization:
		refusal = newVerificationRefusal(egress.NotAuthorized, "authorization is required, and no open one matches the message")
	default:
		ad.facts.History.IsUnauthorized = matchResult == authorization.MatchNotFound
	}
	refused = refusal.Cause != ""
	if refused {
		ad.item.Seal = ""
	}
	return refusal, refused
}

// newAuthorizationRefusal returns the refusal that matchResult requires in every mode, or the zero value.
func newAuthorizationRefusal(matchResult authorization.MatchResult, a authorization.Authorization, compared string) egress.Refusal {
	switch matchResult {
	case authorization.MatchAltered:
		return newVerificationRefusal(egress.AuthorizationMismatch, fmt.Sprintf("%s differ from authorization %s", compared, a.ID))
	case authorization.MatchUsedOrExpired:
		return newVerificationRefusal(egress.NotAuthorized, "the authorization that the message names is unknown, used or expired")
	default:
		return egress.Refusal{}
	}
}

func newVerificationRefusal(cause egress.Cause, reason string) egress.Refusal {
	return egress.Refusal{Cause: cause, Text: string(chain.VerificationFailed) + ": " + reason}
}
