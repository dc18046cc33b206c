package agentapi

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"
	"uuid"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/queue"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
)

// maxWaitSeconds bounds a long poll.
const maxWaitSeconds = 300

// getOwnedItem returns the caller's message or approval request with the ID in the path. With ?wait=SECONDS it first waits
// for the review or delivery to finish.
func (api *API) getOwnedItem(r *request, isApproval bool) (it item.Item, err error) {
	id, err := uuid.Parse(r.PathValue("id"))
	if err != nil {
		return it, egress.ErrNotFound
	}
	seconds, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("wait"), "0"))
	if err != nil || seconds < 0 || seconds > maxWaitSeconds {
		return it, fmt.Errorf("%w: wait must be a number of seconds up to %d", egress.ErrInvalid, maxWaitSeconds)
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
	defer cancel()
	for l := api.Ledger; ; {
		lastSeq := l.Size()
		if err := l.View(func(reader *ledger.Reader) error {
			it, err = queue.LoadItem(reader, id)
			if err != nil || it.Agent != r.caller.Agent || (it.Channel == item.ChannelApproval) != isApproval {
				return egress.ErrNotFound
			}
			return nil
		}); err != nil {
			return it, err
		}
		if queue := it.State.QueueKind(); queue != item.ReviewQueue && queue != item.OutboundQueue || !waitForRecord(ctx, l, id, lastSeq) {
			return it, nil
		}
	}
}

// waitForRecord reports whether a record for id is appended after seq before ctx is done.
func waitForRecord(ctx context.Context, l *ledger.Ledger, id uuid.UUID, seq uint64) bool {
	expectedID := []byte(id.String())
	return ctx.Err() == nil && l.WaitForRecord(ctx, seq+1, func(line []byte) bool { return bytes.Equal(chain.ExtractField(line, "message"), expectedID) }) == nil
}

func (api *API) withdrawOwnedItem(r *request, isApproval bool) error {
	it, err := api.getOwnedItem(r, isApproval)
	if err == nil {
		_, err = api.Approvals.WithdrawMessage(r.Context(), r.caller, it.ID)
	}
	return err
}

func findLastReviewerNote(timeline []view.Event) (note string) {
	for _, event := range timeline {
		if event.Note != "" && event.DecidedBy != "" {
			note = event.Note
		}
	}
	return note
}

// messageStatus is the agent's view of its own message. It omits the rule evidence, which would help an agent evade a rule.
type messageStatus struct {
	ID             uuid.UUID        `json:"id"`
	State          item.State       `json:"state"`
	Received       time.Time        `json:"received"`
	Rules          []string         `json:"rules"`
	Seal           chain.Seal       `json:"seal,omitempty"`
	RFCMessageID   string           `json:"rfc_message_id,omitempty"`
	ReceivedSHA256 chain.Digest     `json:"received_sha256"`
	PayloadSHA256  chain.Digest     `json:"payload_sha256"`
	WireSHA256     chain.Digest     `json:"wire_sha256,omitzero"`
	Expires        time.Time        `json:"expires,omitzero"`
	Recipients     []view.Recipient `json:"recipients"`
	ProviderIDs    []string         `json:"provider_ids,omitempty"`
	Refusal        egress.Refusal   `json:"refusal,omitzero"`
	// Note is the last reviewer note.
	Note string `json:"note,omitempty"`
}

func (api *API) getMessage(r *request) (status messageStatus, err error) {
	it, err := api.getOwnedItem(r, false)
	if err != nil {
		return status, err
	}
	err = api.Ledger.View(func(reader *ledger.Reader) error {
		d, err := view.LoadDetailWithoutPayload(reader, &it)
		status = messageStatus{
			ID: d.ID, State: d.State, Received: d.Received, Rules: d.Rules, Seal: d.Seal, RFCMessageID: d.RFCMessageID,
			ReceivedSHA256: d.ReceivedSHA256, PayloadSHA256: d.PayloadSHA256, WireSHA256: d.WireSHA256,
			Expires: d.Expires, Recipients: d.Recipients, ProviderIDs: d.ProviderIDs, Refusal: d.Refusal, Note: findLastReviewerNote(d.Timeline),
		}
		return err
	})
	return status, err
}

func (api *API) withdrawMessage(r *request) (messageStatus, error) {
	if err := api.withdrawOwnedItem(r, false); err != nil {
		return messageStatus{}, err
	}
	return api.getMessage(r)
}
