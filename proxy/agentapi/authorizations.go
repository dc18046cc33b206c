package agentapi

import (
	"fmt"
	"time"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/ledger/chain"
)

type authorizationRequest struct {
	// Agent is set by integrations.
	Agent string   `json:"agent"`
	From  string   `json:"from"`
	To    []string `json:"to"`
	// Method and URL replace From and To for an HTTP request, whose body is Message.
	Method string `json:"method"`
	URL    string `json:"url"`
	// Message is base64-encoded. SHA256 and MessageID can be sent instead.
	Message    []byte       `json:"message"`
	SHA256     chain.Digest `json:"sha256"`
	MessageID  string       `json:"message_id"`
	TTLSeconds int32        `json:"ttl_seconds"`
}

func (api *API) createAuthorization(r *request) (authorization.Receipt, error) {
	body, err := api.readJSON[authorizationRequest](r)
	if err != nil {
		return authorization.Receipt{}, err
	}
	grant, err := body.toGrant()
	if err != nil {
		return authorization.Receipt{}, err
	}
	if grant.Agent, grant.Actor, err = api.resolveAgent(r, body.Agent); err != nil {
		return authorization.Receipt{}, err
	}
	return api.Authorizations.Create(r.Context(), grant)
}

func (body *authorizationRequest) toGrant() (grant authorization.Request, err error) {
	grant = authorization.Request{
		Method: body.Method, URL: body.URL, RawDigest: body.SHA256, MessageID: body.MessageID,
		TTL: time.Duration(body.TTLSeconds) * time.Second,
	}
	if grant.Envelope, err = authorization.ParseEnvelope(body.From, body.To); err != nil || body.Message == nil {
		return grant, err
	}
	if err := grant.SetMessage(body.Message); err != nil {
		return grant, err
	}
	if !body.SHA256.IsZero() && body.SHA256 != grant.RawDigest {
		return grant, fmt.Errorf("%w: sha256 is not the digest of message", egress.ErrInvalid)
	}
	return grant, nil
}
