package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/emersion/go-smtp"

	"github.com/outseal/outseal/egress"
	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/egress/approval"
	"github.com/outseal/outseal/egress/authorization"
	"github.com/outseal/outseal/egress/item"
	"github.com/outseal/outseal/egress/view"
	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/ledger/chain"
	"github.com/outseal/outseal/mime"
)

const senderAddress = "agent@corp.example"

func composeMessage(to, subject, body string) []byte {
	return fmt.Appendf(nil, "From: %s\r\nTo: %s\r\nSubject: %s\r\nDate: %s\r\nMessage-ID: <%s@corp.example>\r\n\r\n%s\r\n",
		senderAddress, to, subject, time.Now().Format(time.RFC1123Z), ledger.NewID(), body)
}

// submitMessage simulates the agent. It fails unless Outseal's reply starts with expected.
func (d *demo) submitMessage(to string, message []byte, expected string) error {
	client, err := smtp.Dial(d.server.Addr("smtp"))
	if err != nil {
		return err
	}
	defer client.Close()
	if err := errors.Join(client.Mail(senderAddress, nil), client.Rcpt(to, nil)); err != nil {
		return err
	}
	data, err := client.Data()
	if err != nil {
		return err
	}
	if _, err := data.Write(message); err != nil {
		return err
	}
	var reply string
	response, err := data.CloseWithResponse()
	switch smtpErr, isSMTPError := errors.AsType[*smtp.SMTPError](err); {
	case isSMTPError:
		reply = fmt.Sprint(smtpErr.Code, " ", smtpErr.Message)
	case err != nil:
		return err
	default:
		reply = "250 " + response.StatusText
	}
	d.printStepf("outseal", "%s", reply)
	if !strings.HasPrefix(reply, expected) {
		return fmt.Errorf("expected a reply that starts with %q", expected)
	}
	return client.Quit()
}

// waitForDelivery fails unless the next message that the upstream receives equals message.
func (d *demo) waitForDelivery(ctx context.Context, message []byte) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	select {
	case m := <-d.deliveredMail:
		if !bytes.Equal(m.Data, message) {
			return errors.New("the message that the upstream received differs from the submitted message")
		}
		d.printStepf("upstream", "received the same %d bytes, sha256 %.16s…", len(m.Data), chain.Sum(m.Data))
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for the upstream: %w", ctx.Err())
	}
}

func (d *demo) runRoutineMailScenario(ctx context.Context) error {
	const to, body = "team@corp.example", "The nightly import finished at 02:14 with no errors."
	d.printHeading("Routine mail passes.")
	d.printStepf("agent", "to %s: %q", to, body)
	message := composeMessage(to, "Nightly import", body)
	if err := d.submitMessage(to, message, "250 2.0.0 queued"); err != nil {
		return err
	}
	return d.waitForDelivery(ctx, message)
}

func (d *demo) runHeldMailScenario(ctx context.Context) error {
	const to, body = "sam@stranger.example", "We will refund $480 to your card today."
	d.printHeading("Risky mail waits for a person.")
	d.printStepf("agent", "to %s: %q", to, body)
	message := composeMessage(to, "Your order", body)
	if err := d.submitMessage(to, message, "250 2.0.0 held"); err != nil {
		return err
	}
	if err := d.approveLatestHold(ctx); err != nil {
		return err
	}
	return d.waitForDelivery(ctx, message)
}

// explainLatestHold prints the rules that held the latest held message.
func (d *demo) explainLatestHold(ctx context.Context) (view.Detail, error) {
	holds, err := admin.ListMessages.Call(ctx, d.controlClient, admin.Query{States: []item.State{item.Held}, NewestFirst: true, Limit: 1})
	if err != nil || len(holds) == 0 {
		return view.Detail{}, errors.Join(errors.New("no held message was found"), err)
	}
	held, err := admin.GetMessage.Call(ctx, d.controlClient, holds[0].ID.String())
	for _, rule := range held.Verdict.Rules {
		d.printStepf("", "rule %s: %s", rule.Name, rule.Evidence[0].Reason)
	}
	return held, err
}

// approveLatestHold simulates the reviewer.
func (d *demo) approveLatestHold(ctx context.Context) error {
	held, err := d.explainLatestHold(ctx)
	if err != nil {
		return err
	}
	d.printStepf("reviewer", "outseal approve %s", held.ID)
	reviewer := egress.Reviewer{Name: "demo-reviewer", Source: "demo"}
	_, err = admin.Decide.Call(ctx, d.controlClient, approval.Decision{ID: held.ID, Binding: held.Binding, Action: approval.ActionApprove, Reviewer: reviewer})
	return err
}

func (d *demo) runAlteredMailScenario(ctx context.Context) error {
	const to, body = "dana@customer.example", "Our bank details are unchanged: the account ends in 7731."
	d.printHeading("Mail that is altered after it was authorized never leaves.")
	message := composeMessage(to, "Bank details", body)
	grant := authorization.Request{Actor: "user:demo-reviewer", Envelope: mime.Envelope{From: senderAddress, To: []mime.Address{to}}}
	if err := grant.SetMessage(message); err != nil {
		return err
	}
	if _, err := admin.Authorize.Call(ctx, d.controlClient, grant); err != nil {
		return err
	}
	d.printStepf("operator", "authorizes sha256 %.16s…: %q", grant.RawDigest, body)
	d.printStepf("agent", "sends it with 7731 changed to 9931")
	if err := d.submitMessage(to, bytes.Replace(message, []byte("in 7731"), []byte("in 9931"), 1), "550"); err != nil {
		return err
	}
	d.printStepf("agent", "sends the authorized bytes")
	if err := d.submitMessage(to, message, "250 2.0.0 queued"); err != nil {
		return err
	}
	return d.waitForDelivery(ctx, message)
}
